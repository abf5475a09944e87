// Addresses as people paste them.

import assert from 'node:assert/strict'
import test from 'node:test'
import { parseAddress } from '../dist/address/address.js'

const ID = '12D3KooWJWoaqZhDaoEFshF7Rh1bpY9ohihFhzcW6d69Lr2NASuq'
const HASH = 'uEiAAAQIDBAUGBwgJCgsMDQ4PEBESExQVFhcYGRobHB0eHw'
const WS = `/ip4/192.0.2.7/tcp/8080/ws/p2p/${ID}`
const WT = `/ip4/192.0.2.7/udp/4002/quic-v1/webtransport/certhash/${HASH}/p2p/${ID}`
const TICKET = 'mv12C1F7XrFzz5t7QhXp6Q4kNHbe2TZXY1XWEHyDnEbY1QcbwqwxLTh2drqoaDaHcvN3F'

test('each form gives its URL', async () => {
  for (const [multiaddr, url] of Object.entries({
    '/ip6/2001:db8::7/tcp/80/ws': 'ws://[2001:db8::7]/',
    '/dns4/example.org/tcp/443/wss': 'wss://example.org/',
    '/dns/example.org/tcp/8443/tls/ws/http-path/a%2Fb': 'wss://example.org:8443/a/b',
    '/ip4/192.0.2.7/tcp/443/tls/sni/example.org/ws': 'wss://example.org/',
    '/dns/example.org/tcp/80/ws/http-path/a%3Fb%23c': 'ws://example.org/a%3Fb%23c',
    [`/ip6/::1/udp/4002/quic-v1/webtransport/certhash/${HASH}`]: 'https://[::1]:4002/.well-known/libp2p-webtransport?type=noise',
  })) {
    const { peer, endpoints } = await parseAddress(`${multiaddr}/p2p/${ID}`)
    assert.deepEqual([peer, endpoints.map((endpoint) => endpoint.url)], [ID, [url]])
  }
})

test('what pasting adds changes nothing', async () => {
  const wrapped = TICKET.replace(/.{30}/g, '$&\r\n  ')
  for (const [clean, ...forms] of [
    [WS, ` ${WS}\r\n`, `\uFEFF${WS}`, `"${WS}"`, `“${WS}”`, `\`${WS}\``, `${WS}/`, WS.replace('/p2p/', '/ipfs/'), `/ip4/192.0.2.7/tcp/1/p2p/${ID},${WS}`],
    [`${WT},${WS}`, `${WT}, ${WS},`, `${WT}\n${WS}\n`, `'${WT}' '${WS}'`],
    [WS, TICKET, wrapped, `<${TICKET}>`, `${TICKET}.`, `\u200B${TICKET}\u00A0`],
  ]) {
    for (const form of forms) assert.deepEqual(await parseAddress(form), await parseAddress(clean), JSON.stringify(form))
  }
})

test('a bad address is refused with its cause', async () => {
  for (const [text, message] of [
    [' ', /empty/],
    ['ws://192.0.2.7:8080', /a ticket, or like/],
    ['/ip4/192.0.2.7/tcp/8080/ws', /p2p\/PEER-ID/],
    [WS.slice(0, -3), /does not end in a peer id/],
    [WS.replace('8080', '80808'), /not a host and a port/],
    [WS.replace('/ws', ''), /no \/webtransport or \/ws/],
    [`${WS}/p2p-circuit/p2p/${ID}`, /relay/],
    [`${WS},${WS.replace(ID, '12D3KooWK99VoVxNE7XzyBwXEzW7xhK7Gpv85r9F3V3fyKSUKPH5')}`, /names one peer/],
    [WS.replace(ID, 'QmYyQSo1c1Ym7orWxLYvCrM2EmxFTANf8wXmmE7DWjhx5N'), /Ed25519/],
    [WT.replace(HASH, HASH.slice(0, -4)), /certificate hash/],
    [TICKET.slice(0, -1), /cut short/],
    [WS.repeat(1000), /over 65536 characters/],
  ]) {
    await assert.rejects(parseAddress(text), { code: 'bad-address', message }, text.slice(0, 200))
  }
})

// Stock js-libp2p dials a Missive node's WebTransport. It has that only in a browser, where it cannot listen.

import assert from 'node:assert/strict'
import test from 'node:test'
import { emptyPage } from '../support/lab.js'
import { startPeer } from '../support/programs.js'

test('js-libp2p and the node call each other over WebTransport', async (t) => {
  const [page, { address }] = [await emptyPage(t), await startPeer(t)]
  const outcome = await page.evaluate(async (address) => {
    const { dial, lpStream } = await import('/libp2p.js')
    const { node, connection } = await dial(address, 'webtransport')
    const request = async (protocol, data) => {
      const stream = lpStream(await connection.newStream(protocol))
      await stream.write(new TextEncoder().encode(data))
      return window.text((await stream.read()).subarray())
    }
    const mirrored = []
    await node.handle('/mirror', async (raw) => {
      const stream = lpStream(raw)
      const message = await stream.read()
      mirrored.push(message.length)
      await stream.write(message)
      await raw.close()
    })
    return {
      address: connection.remoteAddr.toString().includes('/webtransport/certhash/'),
      id: (await request('/whoami', '')) === node.peerId.toString(),
      echo: (await request('/echo', 'x'.repeat(200_000))).length,
      refusal: await connection.newStream('/nobody').catch(({ name }) => name),
      order: await request('/order', JSON.stringify({ do: 'request', protocol: '/mirror', size: 50_000, count: 2 })),
      mirrored,
    }
  }, address)
  assert.deepEqual(outcome, { address: true, id: true, echo: 200_000, refusal: 'UnsupportedProtocolError', order: 'done', mirrored: [50_000, 50_000] })
})

// The client in Node.js, against a Go node on loopback.

import assert from 'node:assert/strict'
import { once } from 'node:events'
import test from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { connect } from '../dist/connect.js'
import { dial } from '../dist/index.js'
import { newSigningKey } from '../dist/wire/crypto.js'
import { startPeer } from './support/programs.js'
import { scenarios } from './support/scenarios.js'

const STRANGER = '12D3KooWJWoaqZhDaoEFshF7Rh1bpY9ohihFhzcW6d69Lr2NASuq'
const text = (bytes) => new TextDecoder().decode(bytes)

async function open(t, target, options) {
  const client = await dial(target, options)
  t.after(() => client.close().catch(() => undefined)) // some tests leave messages in doubt
  return client
}

test('scenarios', async (t) => {
  const { ticket } = await startPeer(t)
  for (const [name, scenario] of Object.entries(scenarios)) await t.test(name, async (t) => scenario(await open(t, ticket)))
})

test('it says what it is on, and why', async (t) => {
  const client = await open(t, (await startPeer(t)).address)
  assert.equal(client.transport, 'websocket')
  assert.match(client.fallback.message, /no WebTransport here/)
})

test('a dial that fails says why', async (t) => {
  const peer = await startPeer(t, { token: 'sesame', conns: 1 })
  await assert.rejects(dial(peer.address.replaceAll(/12D3\w+/g, STRANGER)), { code: 'wrong-peer', notRun: true })
  await assert.rejects(dial(peer.address, { token: 'barley' }), { code: 'not-admitted', message: /wrong token/ })
  await assert.rejects(dial(peer.address, { signal: AbortSignal.abort() }), { name: 'AbortError' })
  await assert.rejects(dial(peer.address, { key: new Uint8Array(32) }), { name: 'TypeError', message: /Ed25519/ })
  await assert.rejects(dial(peer.address, { token: 'sesame\n' }), { name: 'TypeError', message: /line break/ })
  await assert.rejects(dial(undefined), { code: 'bad-address', message: /is a string/ })
  await open(t, peer.address, { token: 'sesame' })
  await assert.rejects(dial(peer.address, { token: 'sesame' }), { code: 'limit' })
  peer.freeze()
  await assert.rejects(dial(peer.address, { signal: AbortSignal.timeout(200) }), { name: 'TimeoutError' })
  const early = new AbortController()
  const abortWhileParsing = () => (setImmediate(() => early.abort()), peer.ticket)
  await assert.rejects(dial(abortWhileParsing, { signal: early.signal }), { name: 'AbortError' })
  await peer.kill()
  await assert.rejects(dial(peer.address), { code: 'unreachable', message: /ECONNREFUSED/ })
})

test('a key gives the same id each time', async (t) => {
  const [{ address }, key] = [await startPeer(t), await newSigningKey()]
  const first = await open(t, address, { key })
  await first.close()
  assert.equal(text(await (await open(t, address, { key })).request('/whoami')), first.id)
})

test('after a crash it reports what is in doubt, repeats nothing, and comes back', async (t) => {
  const peer = await startPeer(t)
  const client = await open(t, peer.address)
  await client.send('/log', 'safe')
  await client.flush()
  peer.freeze()
  await client.send('/log', 'in doubt')
  const request = assert.rejects(client.request('/echo'), { code: 'peer-closed', notRun: false })
  await Promise.all([once(client, 'disconnect'), peer.kill(), request])
  assert.equal(client.transport, undefined)
  await assert.rejects(client.flush(), { name: 'DeliveryError', protocol: '/log' })
  await assert.rejects(client.send('/log', 'not sent'), { name: 'DeliveryError' })
  await assert.rejects(client.request('/echo'), { code: 'unreachable', notRun: true })
  await Promise.all([once(client, 'connect'), peer.restart()])
  await client.send('/log', 'after')
  assert.equal(text(await client.request('/log')), 'after')
})

test('a node that closes in good order leaves nothing in doubt', async (t) => {
  const peer = await startPeer(t)
  const client = await open(t, peer.address)
  await client.send('/log', 'safe')
  await client.flush()
  const [, [status]] = await Promise.all([once(client, 'disconnect'), peer.close()])
  assert.equal(status, 0)
  await client.flush()
})

test('it stops dialling a node that no longer admits it', async (t) => {
  const peer = await startPeer(t)
  const client = await open(t, peer.address)
  await peer.kill()
  await peer.restart({ token: 'new' })
  await assert.rejects(client.closed, { code: 'not-admitted' })
})

test('it gives up on a node that has gone silent', async (t) => {
  const peer = await startPeer(t)
  t.mock.timers.enable({ apis: ['setInterval'] })
  const client = await open(t, peer.address)
  await once(client, 'connect')
  peer.freeze()
  const request = client.request('/echo')
  t.mock.timers.tick(20_000)
  assert.equal(client.transport, 'websocket')
  t.mock.timers.tick(5000)
  await assert.rejects(request, { code: 'timeout' })
  await peer.kill()
})

test('a timeout holds with a signal, through a garbage collection, and at any size', async (t) => {
  const peer = await startPeer(t)
  const client = await open(t, peer.address)
  for (const timeout of [Infinity, 2 ** 31 + 5]) assert.equal(text(await client.request('/echo', 'hi', { timeout })), 'hi')
  peer.freeze()
  const request = assert.rejects(client.request('/echo', '', { timeout: 200, signal: new AbortController().signal }), { name: 'TimeoutError' })
  await sleep(10)
  setFlagsFromString('--expose-gc')
  runInNewContext('gc')()
  await request
  await peer.kill()
})

test('streams that are abandoned unread give their memory back', async (t) => {
  const client = await open(t, (await startPeer(t)).address)
  const data = new Uint8Array(900_000)
  // Together they pass the 128 MiB that a connection may keep.
  for (let i = 0; i < 200; i++) {
    const { writable } = await client.openStream('/copy')
    const writer = writable.getWriter()
    await writer.write(data)
    await client.request('/echo', data.subarray(0, 1))
    await writer.abort()
  }
  assert.equal((await client.request('/echo', data)).length, data.length)
})

test('towards a node that has stopped, only the newest state waits, and calls are bounded', async (t) => {
  const peer = await startPeer(t)
  const client = await open(t, peer.address)
  peer.freeze()
  for (let i = 0; i < 30; i++) {
    await client.send('/log', String(i).padEnd(40_000), { latest: true })
    await sleep(1)
  }
  // One has left, the second is halfway, and the last waits.
  assert.deepEqual(client.drops, { superseded: 27 })
  const data = new Uint8Array(16 << 20)
  const sends = Array.from({ length: 8 }, () => client.send('/log', data))
  await assert.rejects(client.send('/log', data), { code: 'limit', notRun: true })
  await Promise.allSettled([peer.kill(), ...sends])
  await assert.rejects(client.request('/echo', data), { code: 'unreachable' })
})

test('a malformed frame ends only the connection that sent it', async (t) => {
  const { address } = await startPeer(t)
  const bystander = await open(t, address)
  await bystander.send('/log', 'before')
  const { muxer } = await connect(address, ['websocket'], { key: await newSigningKey(), instance: 1n }, new AbortController().signal)
  muxer.open(4).send([new Uint8Array(70_000)]) // over the limit for a frame
  await assert.rejects(muxer.run({ onActivity() {}, onOpen() {}, onFrame() {} }), { code: 'peer-closed' })
  assert.equal(text(await bystander.request('/log')), 'before') // the node forgets the log of one who leaves
})

// What a page is told when its address, its origin, its frames or the node are wrong.

import assert from 'node:assert/strict'
import test from 'node:test'
import { dropPackets, emptyPage, origin } from '../support/lab.js'
import { startPeer } from '../support/programs.js'

const TRANSPORTS = ['webtransport', 'websocket']

/** Gives why a dial has failed. Otherwise the client is the page's `client`. */
const dial = (page, address, options) =>
  page.evaluate(([address, options]) => window.failureOf(window.missive.dial(address, options).then((made) => (window.client = made))), [address, options])

async function assertDialFails(page, address, transport, code, message) {
  const failure = await dial(page, address, { transports: [transport] })
  assert.match(failure.message ?? 'no failure', message)
  assert.equal(failure.code, code)
}

test('a wrong peer id or certificate hash fails the dial, by name', async (t) => {
  const [page, { address }, other] = [await emptyPage(t), await startPeer(t), await startPeer(t, { seed: 2 })]
  const [[othersId], [othersHash]] = [other.address.match(/12D3\w+/), other.address.match(/\/certhash\/[^/]+/)]
  for (const transport of TRANSPORTS) await assertDialFails(page, address.replaceAll(/12D3\w+/g, othersId), transport, 'wrong-peer', /wrong peer/)
  const withHashes = (hashes) => address.replace(/(\/certhash\/[^/]+)+/, hashes)
  await assertDialFails(page, withHashes(othersHash), 'webtransport', 'unreachable', /the certificate hash is wrong/)
  await assertDialFails(page, withHashes(`$&${othersHash}`), 'webtransport', 'certificate-hash', /does not vouch/)
  await assertDialFails(page, withHashes(''), 'webtransport', 'certificate-hash', /no \/certhash/)

  // An address whose hashes have run out still has its WebSocket.
  assert.deepEqual(await dial(page, withHashes(othersHash)), {})
  const [transport, why] = await page.evaluate(() => [window.client.transport, window.client.fallback.message])
  assert.equal(transport, 'websocket')
  assert.match(why, /the certificate hash is wrong/)
})

test('a listener takes only its origins', async (t) => {
  const [page, ours, others] = [await emptyPage(t), await startPeer(t, { origin }), await startPeer(t, { origin: 'https://game.example' })]
  for (const transport of TRANSPORTS) {
    assert.deepEqual(await dial(page, ours.address, { transports: [transport] }), {})
    await assertDialFails(page, others.address, transport, 'unreachable', /origin/)
  }
})

test("a WebTransport session counts against the node's limit", async (t) => {
  const [page, { address }] = [await emptyPage(t), await startPeer(t, { conns: 1 })]
  assert.deepEqual(await dial(page, address, { transports: ['webtransport'] }), {})
  await assertDialFails(page, address, 'websocket', 'limit', /as many connections as it may/)
  await assertDialFails(page, address, 'webtransport', 'unreachable', /full/)
})

// Each puts a frame's length of 65,537 where the next frame should begin.
const spoilers = {
  'from the page': () => {
    const { write } = WritableStreamDefaultWriter.prototype
    WritableStreamDefaultWriter.prototype.write = function (bytes) {
      return write.call(this, window.text(bytes).includes('spoil') ? Uint8Array.of(0x81, 0x80, 0x04) : bytes)
    }
  },
  'from the node': () => {
    const { read } = ReadableStreamDefaultReader.prototype
    ReadableStreamDefaultReader.prototype.read = async function () {
      const result = await read.call(this)
      return result.value instanceof Uint8Array && window.text(result.value).includes('spoil') ? { value: Uint8Array.of(0x81, 0x80, 0x04) } : result
    }
  },
}

for (const [from, spoil] of Object.entries(spoilers)) {
  test(`a malformed frame ${from} ends only that connection`, async (t) => {
    const [page, { address }] = [await emptyPage(t), await startPeer(t)]
    await page.evaluate(spoil)
    const outcome = await page.evaluate(async (address) => {
      const [client, bystander] = [await window.missive.dial(address), await window.missive.dial(address)]
      await bystander.send('/log', 'before') // the node forgets the log of one who leaves
      await client.request('/echo')
      const ended = new Promise((resolve) => client.addEventListener('disconnect', ({ error }) => resolve(error.code)))
      const { code } = await window.failureOf(client.request('/echo', 'spoil', { timeout: 10_000 }))
      return [code, code && (await ended), window.text(await bystander.request('/log')), window.text(await client.request('/echo', 'again'))]
    }, address)
    const code = from === 'from the node' ? 'malformed' : 'peer-closed'
    assert.deepEqual(outcome, [code, code, 'before', 'again'])
  })
}

test('after a crash it reports what is in doubt, repeats nothing, and comes back on WebTransport', async (t) => {
  const [page, peer] = [await emptyPage(t), await startPeer(t)]
  await dial(page, peer.address)
  await page.evaluate(() => window.client.send('/log', 'safe').then(() => window.client.flush()))
  await peer.kill()
  await page.evaluate(() => window.client.send('/log', 'in doubt'))
  await peer.restart()
  const outcome = await page.evaluate(async () => {
    const { client, failureOf, text } = window
    const { code } = await failureOf(client.flush({ signal: AbortSignal.timeout(10_000) })) // long before it would time out
    return [code, text(await client.request('/log')), client.transport]
  })
  assert.deepEqual(outcome, ['undelivered', '', 'webtransport'])
})

test('reliable messages wait out a gap in the network', async (t) => {
  const [page, { address }] = [await emptyPage(t), await startPeer(t)]
  await dial(page, address)
  const mend = dropPackets(t, 'meta l4proto udp')
  await page.evaluate(() => window.client.send('/log', 'held up'))
  assert.equal((await page.evaluate(() => window.failureOf(window.client.flush({ signal: AbortSignal.timeout(1500) })))).message, 'signal timed out')
  mend()
  assert.equal(await page.evaluate(() => window.client.flush().then(() => window.client.request('/log').then(window.text))), 'held up')
})

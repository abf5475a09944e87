// The figures of docs/performance.md. They are printed, and not judged.
// Each takes MISSIVE_BENCH_SECONDS, and by default too short a time to tell anything.

import assert from 'node:assert/strict'
import test from 'node:test'
import { dropPackets, emptyPage, far } from '../test/support/lab.js'
import { startPeer } from '../test/support/programs.js'

const SECONDS = Number(process.env.MISSIVE_BENCH_SECONDS ?? 1)
const ROUNDS = 5
const TRANSPORTS = ['webtransport', 'websocket']

const quantile = (values, share) => values.toSorted((a, b) => a - b)[Math.ceil(share * values.length) - 1]

test('the age of 60 Hz state, over 40 ms with 5% lost each way', async (t) => {
  const [page, { address }] = [await emptyPage(t), await startPeer(t, far)]
  await page.evaluate(async ([address, transports]) => {
    window.clients = await Promise.all(transports.map((transport) => window.missive.dial(address, { transports: [transport] })))
  }, [address, TRANSPORTS])
  dropPackets(t, 'iifname != lo numgen random mod 100 < 5')
  // Both ends read the machine's one clock. Each state is a pair: when it was sent, and when it came.
  const watch = async (count) => {
    const statesOf = async (client) => {
      const states = []
      client.handle('/state', (data) => void states.push([Number(window.text(data)) / 1000, performance.timeOrigin + performance.now()]))
      await client.request('/order', JSON.stringify({ do: 'tick', protocol: '/state', options: ['latest'], size: 100, count }))
      return states
    }
    return Promise.all(window.clients.map(statesOf))
  }
  const p99s = (await page.evaluate(watch, 60 * SECONDS)).map((states, i) => {
    assert.ok(states.length > 1)
    const ages = { 'on arrival': states.map(([sent, came]) => came - sent), 'of the newest, at each ms': agesOfNewest(states) }
    const figures = Object.entries(ages).map(([name, values]) => `${name}: p50 ${quantile(values, 0.5).toFixed(1)}, p99 ${quantile(values, 0.99).toFixed(1)} ms`)
    t.diagnostic(`${TRANSPORTS[i]}: ${states.length} of ${60 * SECONDS} states; ${figures.join('; ')}`)
    return Object.values(ages).map((values) => quantile(values, 0.99))
  })
  t.diagnostic(`p99, WebTransport to WebSocket: ${p99s[0].map((p99, i) => (p99 / p99s[1][i]).toFixed(2)).join(' on arrival, ')} of the newest`)
})

/** What a page that draws at any moment has to show. Unlike the age on arrival, it counts the states that never came. */
function agesOfNewest(states) {
  const ages = []
  for (let i = 0, now = states[0][1]; i + 1 < states.length; i++) {
    for (; now < states[i + 1][1]; now++) ages.push(now - states[i][0])
  }
  return ages
}

/** Gives the page its `callers`: by name, what makes a function that echoes 100 bytes. */
async function makeCallers([address, transport]) {
  const { dial, lpStream } = await import('/libp2p.js')
  const [client, { connection }] = [await window.missive.dial(address, { transports: [transport] }), await dial(address, transport)]
  const data = new Uint8Array(100)
  const open = () => connection.newStream('/echo', { maxOutboundStreams: 1024 })
  const echo = (stream) => stream.write(data).then(() => stream.read())
  window.callers = {
    missive: () => () => client.request('/echo', data),
    'js-libp2p, a stream for each request': () => async () => {
      const stream = await open()
      const reply = await echo(lpStream(stream))
      await stream.close()
      return reply
    },
    'js-libp2p, a stream for each caller': async () => {
      const stream = lpStream(await open())
      return () => echo(stream)
    },
  }
  return Object.keys(window.callers)
}

async function requestsASecond([name, count, ms]) {
  const calls = await Promise.all(Array.from({ length: count }, window.callers[name]))
  const start = performance.now()
  let done = 0
  const repeat = async (call) => {
    for (; performance.now() - start < ms; done++) if ((await call()).length !== 100) throw new Error('a wrong reply')
  }
  await Promise.all(calls.map(repeat))
  return (1000 * done) / (performance.now() - start)
}

for (const transport of TRANSPORTS) {
  test(`requests a second over ${transport}, on loopback`, async (t) => {
    const [page, { address }] = [await emptyPage(t), await startPeer(t)]
    const names = await page.evaluate(makeCallers, [address, transport])
    for (const callers of [1, 32]) {
      const rates = names.map(() => [])
      for (let round = 0; round < ROUNDS; round++) {
        for (const [i, name] of names.entries()) rates[i].push(await page.evaluate(requestsASecond, [name, callers, (100 * SECONDS) / ROUNDS]))
      }
      const medians = rates.map((values) => quantile(values, 0.5))
      medians.forEach((rate, i) => t.diagnostic(`${callers} at once, ${names[i]}: ${rate.toFixed(0)}${i > 0 ? `; ours is ${(medians[0] / rate).toFixed(2)} times` : ''}`))
    }
  })
}

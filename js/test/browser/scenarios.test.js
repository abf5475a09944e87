// The scenarios in Chromium, over each transport.

import assert from 'node:assert/strict'
import test from 'node:test'
import { dropPackets, emptyPage, far } from '../support/lab.js'
import { startPeer } from '../support/programs.js'
import { scenarios } from '../support/scenarios.js'

async function runAll(t, names, transport, { ticket }) {
  const page = await emptyPage(t)
  const run = async ([ticket, transport, name]) => {
    const { scenarios } = await import('/scenarios.js')
    const client = await window.missive.dial(ticket, { transports: [transport] })
    await scenarios[name](client)
    await client.close()
  }
  for (const name of names) await t.test(name, { timeout: 60_000 }, () => page.evaluate(run, [ticket, transport, name]))
}

for (const transport of ['webtransport', 'websocket']) {
  test(`${transport} on loopback`, async (t) => runAll(t, Object.keys(scenarios), transport, await startPeer(t)))

  test(`${transport} over 40 ms, with 2% lost`, async (t) => {
    dropPackets(t, 'iifname != lo numgen random mod 100 < 2')
    const names = Object.keys(scenarios).filter((name) => /at once|unordered messages|refused|abort|fails says|kick/.test(name))
    assert.equal(names.length, 6)
    await runAll(t, names, transport, await startPeer(t, far))
  })
}

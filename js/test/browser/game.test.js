// examples/game, as its visitors see it. With MISSIVE_SCREENSHOT, it saves the guide's picture there.

import assert from 'node:assert/strict'
import test from 'node:test'
import { dropPackets, visit } from '../support/lab.js'
import { start } from '../support/programs.js'

async function startGame(t, port = 0) {
  const game = await start(t, './examples/game', [`-port=${port}`])
  return { ...game, url: new URL(game.line.split(' ').at(-1)) }
}

const openTwo = (t, url) => Promise.all([1, 2].map(() => visit(t, url.href, { viewport: { width: 960, height: 600 } })))
const shows = (pages, transport) => Promise.all(pages.map((page) => page.locator('#transport', { hasText: transport }).waitFor()))

async function say(page, line) {
  await page.getByLabel('Say something').fill(line)
  await page.getByRole('button', { name: 'Send' }).click()
}

/** One page moves to a point, given as shares of the field, and says a line. The other sees both. */
async function isSeenBy(other, page, [x, y], line) {
  const name = await page.locator('.dot.you').textContent()
  const { width, height } = await page.locator('#field').boundingBox()
  await page.locator('#field').click({ position: { x: x * width, y: y * height } })
  const isThere = ([name, x, y]) =>
    [...document.querySelectorAll('.dot:not(.you)')].some(
      ({ textContent, style }) => textContent === name && Math.hypot(parseFloat(style.left) - 100 * x, parseFloat(style.top) - 100 * y) < 1,
    )
  await other.waitForFunction(isThere, [name, x, y])
  await say(page, line)
  await other.locator('#chat li', { hasText: name + line }).waitFor()
}

async function meet([a, b], line, answer) {
  await isSeenBy(b, a, [0.22, 0.3], line)
  await isSeenBy(a, b, [0.78, 0.7], answer)
  await a.locator('#rtt', { hasText: /^[\d.]+ ms$/ }).waitFor()
}

test('two pages see each other move and chat, and come back after a restart', async (t) => {
  const game = await startGame(t)
  const pages = await openTwo(t, game.url)
  await shows(pages, 'WebTransport')
  await meet(pages, 'Hello! I am over here', 'So I see. Race you to the corner?')
  if (process.env.MISSIVE_SCREENSHOT) await pages[0].screenshot({ path: process.env.MISSIVE_SCREENSHOT })

  await game.kill('SIGINT')
  await shows(pages, 'Reconnecting')
  await startGame(t, game.url.port)
  await shows(pages, 'WebTransport')
  await meet(pages, 'Back again', 'So am I')
})

test('with UDP blocked they do so over WebSocket, and come back after a crash', async (t) => {
  const unblock = dropPackets(t, 'meta l4proto udp')
  const game = await startGame(t)
  const pages = await openTwo(t, game.url)
  await shows(pages, 'WebSocket')
  await meet(pages, 'No UDP here', 'Nor here')

  await game.kill()
  await shows(pages, 'Reconnecting')
  unblock()
  await startGame(t, game.url.port)
  await shows(pages, 'WebTransport')
  await meet(pages, 'Back again', 'So am I')
})

test('chat stays text', async (t) => {
  const [a, b] = await openTwo(t, (await startGame(t)).url)
  const line = '<img src=x onerror="document.title=1"><b>bold</b> &amp; </li><script>alert(1)</script>'
  await shows([a, b], 'WebTransport')
  await say(a, line)
  const item = b.locator('#chat li', { hasText: line })
  assert.deepEqual(await item.evaluate((li) => [li.querySelectorAll('*').length, li.lastChild.data]), [1, line])
})

test('a page that comes too early keeps trying', async (t) => {
  const { url } = await startGame(t)
  const page = await visit(t, 'about:blank')
  await page.route('**/address', (route) => route.abort(), { times: 1 })
  await page.goto(url.href, { waitUntil: 'commit' })
  await page.locator('#trouble', { hasText: 'Failed to fetch' }).waitFor()
  await shows([page], 'WebTransport')
})

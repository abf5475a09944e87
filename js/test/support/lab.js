// Chromium and its network, in the namespaces that interop/browser has made.

import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { after } from 'node:test'
import { fileURLToPath } from 'node:url'
import { buildSync } from 'esbuild'
import { chromium } from 'playwright-core'

const { MISSIVE_FAR_HOST, MISSIVE_FAR_PREFIX } = process.env
if (!MISSIVE_FAR_HOST) throw new Error('this changes its network, so it needs a namespace: run .ci/suites/browser.sh')

/** The options of `startPeer` for a node that is 20 ms away. */
export const far = { host: MISSIVE_FAR_HOST, prefix: MISSIVE_FAR_PREFIX.split(' ') }

/** Drops the arriving packets that an nftables expression matches, at both ends, until the test ends or the result is called. */
export function dropPackets(t, match) {
  const nft = (input) => [['nft'], [...far.prefix, 'nft']].forEach(([command, ...args]) => execFileSync(command, [...args, '-f', '-'], { input }))
  const stop = () => nft('flush ruleset')
  nft(`table ip lab {\nchain input {\ntype filter hook input priority 0; ${match} drop\n}\n}`)
  t.after(stop)
  return stop
}

const pathOf = (file) => fileURLToPath(new URL(file, import.meta.url))
const files = {
  '/': () => '<!doctype html><link rel="icon" href="data:,">',
  '/missive.js': () => readFileSync(pathOf('../../dist/missive.min.js')),
  '/scenarios.js': () => readFileSync(pathOf('scenarios.js')),
  '/libp2p.js': () => buildSync({ entryPoints: [pathOf('libp2p.js')], bundle: true, minify: true, format: 'esm', write: false }).outputFiles[0].contents,
}
const server = createServer(({ url }, response) => response.setHeader('Content-Type', url === '/' ? 'text/html' : 'text/javascript').end(files[url]()))
await once(server.listen(0, '127.0.0.1'), 'listening')
export const origin = `http://localhost:${server.address().port}`

const browser = await chromium.launch({ executablePath: execFileSync('which', ['chromium'], { encoding: 'utf8' }).trim() })
after(async () => {
  await browser.close()
  server.close()
})

/** Opens a page for the length of a test, which fails if the page throws or leaves a rejection unhandled. */
export async function visit(t, url, options) {
  const page = await browser.newPage(options)
  const errors = []
  page.on('pageerror', (error) => errors.push(error))
  t.after(async () => {
    await page.close()
    if (errors.length > 0) throw errors[0]
  })
  await page.goto(url, { waitUntil: 'commit' })
  return page
}

/** Opens an empty page that has the client as `missive`, and `text` and `failureOf`. */
export async function emptyPage(t) {
  const page = await visit(t, origin)
  await page.evaluate(async () => {
    window.missive = await import('/missive.js')
    window.text = (bytes) => new TextDecoder().decode(bytes)
    window.failureOf = (promise) => promise.then(() => ({}), ({ code, message }) => ({ code, message }))
  })
  return page
}

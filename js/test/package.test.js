// What users download.

import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import test from 'node:test'
import { fileURLToPath } from 'node:url'
import { gzipSync } from 'node:zlib'
import { startPeer } from './support/programs.js'

const js = fileURLToPath(new URL('..', import.meta.url))
const bundle = readFileSync(join(js, 'dist/missive.min.js'))

test('the bundle has at most 30 kB gzipped', (t) => {
  const { length } = gzipSync(bundle)
  t.diagnostic(`${length} bytes`)
  assert.ok(length <= 30_000)
})

test("the game's copy of it is current", () => {
  assert.ok(bundle.equals(readFileSync(join(js, '../examples/game/web/missive.min.js'))), 'run: npm run game')
})

test("the package installs elsewhere, where the README's example passes tsc, is bundled and runs", async (t) => {
  const cwd = mkdtempSync(join(tmpdir(), 'missive-'))
  t.after(() => rmSync(cwd, { recursive: true }))
  const run = (command, ...args) => execFileSync(command, args, { cwd, encoding: 'utf8', timeout: 120_000 })
  const tool = (name) => join(js, 'node_modules/.bin', name)
  // The other tests are reading dist, so it is not built again.
  const tarball = run('npm', 'pack', '--ignore-scripts', '--silent', js).trim()
  writeFileSync(join(cwd, 'package.json'), '{"type": "module"}')
  run('npm', 'install', '--ignore-scripts', '--prefer-offline', '--no-audit', '--no-fund', `./${tarball}`)

  const [, example] = /```js\n(.*?)```/s.exec(readFileSync(join(js, 'README.md'), 'utf8'))
  writeFileSync(join(cwd, 'main.ts'), example.replace('mv1…', (await startPeer(t)).ticket))
  run(tool('tsc'), '--strict', '--module', 'nodenext', '--target', 'es2022', 'main.ts')
  assert.equal(run('node', 'main.js'), 'websocket hello\n')
  assert.doesNotMatch(run(tool('esbuild'), '--bundle', '--format=esm', 'main.js'), /node_modules\/ws\//)
})

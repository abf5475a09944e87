// The Go programs that the tests run.

import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { readdirSync, readFileSync } from 'node:fs'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'

const root = fileURLToPath(new URL('../../..', import.meta.url))
const built = new Map()

function build(directory) {
  const program = `${root}js/node_modules/.cache/missive/${directory.split('/').at(-1)}`
  if (!built.has(directory)) execFileSync('go', ['build', '-o', program, directory], { cwd: root, stdio: 'inherit' })
  built.set(directory, program)
  return program
}

/** Starts a program that is killed when the test ends, and gives its first line. `prefix` is a command to run it with. */
export async function start(t, directory, args, prefix = []) {
  const [command, ...rest] = [...prefix, build(directory), ...args]
  const child = spawn(command, rest, { stdio: ['pipe', 'pipe', 'inherit'] })
  const exited = once(child, 'exit')
  const kill = (signal = 'SIGKILL') => {
    child.kill(signal)
    return exited
  }
  t.after(() => kill())
  const [line] = await Promise.race([
    once(createInterface(child.stdout), 'line'),
    exited.then(([status]) => Promise.reject(new Error(`${directory} has ended with ${status}`))),
  ])
  const close = () => {
    child.stdin.end()
    return exited
  }
  return { line, kill, close, freeze: () => freeze(child) }
}

/** Returns once every thread has stopped, which is some time after the signal. */
function freeze(child) {
  const tasks = `/proc/${child.pid}/task`
  child.kill('SIGSTOP')
  while (!readdirSync(tasks).every((task) => readFileSync(`${tasks}/${task}/stat`, 'utf8').includes(') T ')));
}

/** Starts interop/browser/peer. Its `restart` starts another at the same ports. */
export async function startPeer(t, { host = '127.0.0.1', prefix, ...flags } = {}) {
  const listen = `/ip4/${host}/udp/0/quic-v1/webtransport,/ip4/${host}/tcp/0/ws`
  const args = Object.entries({ listen, ...flags }).map(([name, value]) => `-${name}=${value}`)
  const peer = await start(t, './interop/browser/peer', args, prefix)
  const { address, ticket } = JSON.parse(peer.line)
  const restart = (changes) => startPeer(t, { ...flags, prefix, listen: address.replace(/\/(certhash|p2p)\/[^/,]+/g, ''), ...changes })
  return { ...peer, address, ticket, restart }
}

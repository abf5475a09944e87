// Three ledgers on loopback, joined by Missive's connector and npm's:
//
//   example.eur. --connie (Missive)-- example.usd. --mark (npm)-- example.cash.
'use strict'
const assert = require('assert/strict')
const { spawn } = require('child_process')
const crypto = require('crypto')
const path = require('path')
const { once } = require('events')
const { createInterface } = require('readline')

const password = crypto.randomBytes(12).toString('hex')
const children = []
let output = ''

// start runs a program, and returns the first line of its output that matches ready.
function start (name, command, args, env, ready) {
  const child = spawn(command, args, { env: { PATH: process.env.PATH, ...env }, stdio: ['ignore', 'pipe', 'pipe'] })
  children.push({ name, child })
  return new Promise((resolve, reject) => {
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on('line', line => {
        output += `${name}: ${line}\n`
        if (ready.test(line)) resolve(line)
      })
    }
    child.on('error', reject).on('close', status => reject(new Error(`${name} ended with ${status}`)))
  })
}

async function startLedger (missive, dir, name, currency, scale, connectors, users) {
  const prefix = `example.${name}.`
  const url = await start(name, missive, [
    'ledger', '--db', path.join(dir, name + '.db'), '--http', '127.0.0.1:0', '--prefix', prefix,
    '--currency', currency, '--scale', String(scale), ...connectors.flatMap(c => ['--connector', c])
  ], { MISSIVE_ADMIN_PASSWORD: password }, /^http:/)
  const account = async (method, user, body) => {
    const authorization = 'Basic ' + btoa('admin:' + password)
    const response = await fetch(`${url}/accounts/${user}`, { method, headers: { authorization }, body: JSON.stringify(body) })
    assert(response.ok, `${method} ${user}: ${response.status}`)
    return response.json()
  }
  for (const user of [...connectors, ...users]) await account('PUT', user, { name: user, password, balance: '1000' })
  return {
    url,
    prefix,
    currency,
    login: user => ({ account: `${url}/accounts/${user}`, username: user, password }),
    balance: async user => (await account('GET', user)).balance
  }
}

exports.start = async (missive, dir) => {
  const [eur, usd, cash] = await Promise.all([
    startLedger(missive, dir, 'eur', 'EUR', 2, ['connie'], ['alice', 'ann', 'eve']),
    startLedger(missive, dir, 'usd', 'USD', 4, ['connie', 'mark'], ['bob', 'ben']),
    startLedger(missive, dir, 'cash', 'USD', 2, ['mark'], ['carol', 'dave'])
  ])
  await start('connie', missive, [
    'connector', '--ledger', eur.url, '--ledger', usd.url, '--account', 'connie',
    '--rate', 'EUR/USD=1.10', '--route', 'example.cash.=example.usd.mark'
  ], { MISSIVE_PASSWORD: password }, /^Connecting/)
  const ledgers = [usd, cash].map(l => [l.prefix, { currency: l.currency, plugin: 'ilp-plugin-bells', options: l.login('mark') }])
  await start('mark', process.execPath, [path.join(__dirname, 'npm-connector.js')], {
    CONNECTOR_BACKEND: 'one-to-one', // its default asks a web service for rates
    CONNECTOR_LEDGERS: JSON.stringify(Object.fromEntries(ledgers)),
    CONNECTOR_PEERS: 'example.usd.connie',
    DEBUG: 'connector:*,ilp-routing:routing-tables'
  }, /add route matching example\.eur\./)
  return { eur, usd, cash }
}

const running = ({ child }) => child.exitCode === null && child.signalCode === null

exports.output = () => output

// stop ends the programs, and returns the names of those that had ended by themselves.
exports.stop = async () => {
  const ended = children.filter(c => !running(c)).map(c => c.name)
  await Promise.all(children.filter(running).map(({ child }) => child.kill('SIGKILL') && once(child, 'exit')))
  return ended
}

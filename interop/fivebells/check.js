#!/usr/bin/env node
// Conformance check: the published ilp-plugin-bells client against a ledger.
//   node check.js URL ADMIN PASSWORD [--client 15|9] [--cc] [--bench SECONDS]
// --client 9 is the December 2016 client; --cc makes it use the 2016 "cc:"/"cf:" condition strings.
// Exit status: 0 all passed, 1 a step or a benchmarked transfer failed, 2 bad usage.
'use strict'
const assert = require('assert/strict')
const crypto = require('crypto')
const http = require('http')
const { parseArgs } = require('util')

const { values: opt, positionals } = parseArgs({
  allowPositionals: true,
  options: { client: { type: 'string', default: '15' }, cc: { type: 'boolean' }, bench: { type: 'string' } }
})
if (positionals.length !== 3 || !['9', '15'].includes(opt.client)) {
  console.error('usage: check.js URL ADMIN PASSWORD [--client 15|9] [--cc] [--bench SECONDS]')
  process.exit(2)
}
const base = positionals[0].replace(/\/$/, '')
const admin = { name: positionals[1], password: positionals[2] }
const old = opt.client === '9'
const pkg = old ? 'bells-2016' : 'ilp-plugin-bells'

const parsed = s => { try { return JSON.parse(s) } catch { return s || undefined } }
const Plugin = require(pkg)

function api (method, path, who, body) {
  return new Promise((resolve, reject) => {
    const headers = body ? { 'content-type': 'application/json' } : {}
    const req = (base.startsWith('https') ? require('https') : http).request(base + path, { method, headers, auth: who && `${who.name}:${who.password}` }, res => {
      let s = ''
      res.on('data', c => { s += c }).on('end', () => resolve({ status: res.statusCode, body: parsed(s) }))
    })
    req.on('error', reject).end(body && JSON.stringify(body))
  })
}
const within = (p, ms, what) => {
  let timer
  return Promise.race([p, new Promise((_, no) => { timer = setTimeout(() => no(new Error('timed out: ' + what)), ms) })]).finally(() => clearTimeout(timer))
}
let meta
let failed = 0
let passed = 0
let stray = []
// A notification that breaks the client's schema is dropped silently and shows up as a timeout;
// run with DEBUG=ilp-plugin-bells* to see why.
process.on('unhandledRejection', e => stray.push(e))
async function step (name, fn) {
  try {
    await within(fn(), 15000, 'step')
    if (stray.length) throw new Error('unhandled error in the client: ' + stray[0].message)
    passed++
    console.log('ok   ' + name)
  } catch (e) {
    failed++
    console.log(`FAIL ${name}: ${e.name}: ${e.message.replace(/\s+/g, ' ')}${stray.length ? ' [' + stray[0].message + ']' : ''}`)
  }
  stray = []
}

// Amounts in this file are whole currency units; client 15 wants integers of the smallest unit.
const amount = n => old ? String(n) : String(BigInt(n) * 10n ** BigInt(meta.scale))
const EVENTS = ['connect', 'disconnect', 'incoming_message', ...['transfer', 'prepare', 'fulfill', 'reject', 'cancel'].flatMap(e => ['incoming_' + e, 'outgoing_' + e])]
const run = crypto.randomBytes(3).toString('hex')
async function account (label, balance) {
  const a = { name: `${label}-${run}`, password: crypto.randomBytes(12).toString('hex') }
  assert.equal((await api('PUT', '/accounts/' + a.name, admin, { ...a, balance: String(balance) })).status, 201)
  a.address = meta.ilp_prefix + a.name
  a.plugin = new Plugin({ account: `${base}/accounts/${a.name}`, username: a.name, password: a.password })
  a.events = []
  a.waiters = new Set()
  // Named listeners: a catch-all (onAny) listener misses the three-argument fulfill events.
  for (const name of opt.bench ? [] : EVENTS) a.plugin.on(name, (...args) => { a.events.push({ name, args }); a.waiters.forEach(w => w()) })
  return a
}
const event = (a, name, id) => within(new Promise(resolve => {
  const look = () => {
    const e = a.events.find(e => e.name === name && (!id || e.args[0].id === id))
    if (e) { a.waiters.delete(look); resolve(e.args) }
  }
  a.waiters.add(look)
  look()
}), 5000, `${name} at ${a.name}`)
const holds = async (a, n) => assert.equal(Number(await a.plugin.getBalance()), Number(amount(n)))
const refused = (p, name) => assert.rejects(p, e => { assert.equal(e.name, name, `wanted ${name}, got ${e.name}: ${e.message}`); return true })
function secret () {
  const preimage = crypto.randomBytes(32)
  const hash = crypto.createHash('sha256').update(preimage).digest('base64url')
  if (!old) return { condition: hash, fulfillment: preimage.toString('base64url') }
  if (opt.cc) return { condition: `cc:0:3:${hash}:32`, fulfillment: 'cf:0:' + preimage.toString('base64url') }
  return { condition: `ni:///sha-256;${hash}?fpt=preimage-sha-256&cost=32`, fulfillment: Buffer.concat([Buffer.from('a0228020', 'hex'), preimage]).toString('base64url') }
}
function transfer (to, n, s, ms = 60000) {
  const t = { id: crypto.randomUUID(), ledger: meta.ilp_prefix, [old ? 'account' : 'to']: to.address, amount: amount(n), noteToSelf: { k: 'v' } }
  if (old) t.data = { ilp_header: { account: to.address, amount: String(n) } }
  else t.ilp = 'ARwAAAAAB1TUwA5nLnVzLm5leHVzLmJvYgMEEEEA'
  return s ? { ...t, executionCondition: s.condition, expiresAt: new Date(Date.now() + ms).toISOString() } : t
}

async function check () {
  let alice, bob, offline
  await step('admin creates accounts', async () => {
    meta = (await api('GET', '/')).body
    alice = await account('alice', 100)
    bob = await account('bob', 0)
    offline = await account('away', 0)
  })
  if (failed) return
  await step('connect', async () => {
    for (const a of [alice, bob]) { await a.plugin.connect({ timeout: 5000 }); await event(a, 'connect'); assert(a.plugin.isConnected()) }
  })
  if (failed) return
  const A = alice.plugin
  const B = bob.plugin
  // Each step compares against the balances it found, so one failure does not cause others.
  const moves = (name, n, fn) => step(name, async () => {
    const [a, b] = await Promise.all([A, B].map(async p => Number(await p.getBalance()) / Number(amount(1))))
    await fn(a, b)
    await holds(alice, a - n)
    await holds(bob, b + n)
  })
  await step('getInfo, connectors', async () => {
    const info = await A.getInfo()
    assert(meta.connectors.length > 0, 'configure the ledger with at least one connector')
    assert.deepEqual(info.connectors, old ? meta.connectors : meta.connectors.map(c => meta.ilp_prefix + c.name))
    assert.equal(old ? info.scale : info.currencyScale, meta.scale)
  })
  await step('getAccount, getBalance', async () => { assert.equal(await A.getAccount(), alice.address); await holds(alice, 100); await holds(bob, 0) })
  await step('wrong password cannot connect', () => assert.rejects(new Plugin({ account: `${base}/accounts/${alice.name}`, username: alice.name, password: 'no' }).connect({ timeout: 3000 })))
  await moves('unconditional transfer', 1, async () => {
    const t = transfer(bob, 1)
    await A.sendTransfer(t)
    await event(bob, 'incoming_transfer', t.id)
    await event(alice, 'outgoing_transfer', t.id)
  })
  const s = secret()
  const t = transfer(bob, 10, s)
  await step('prepare -> incoming_prepare, funds held', async () => {
    await A.sendTransfer(t)
    const [got] = await event(bob, 'incoming_prepare', t.id)
    for (const k of ['amount', 'executionCondition', 'expiresAt', 'ilp', 'data']) assert.deepEqual(got[k], t[k])
    assert.deepEqual((await event(alice, 'outgoing_prepare', t.id))[0].noteToSelf, t.noteToSelf)
    await holds(alice, 89)
    await holds(bob, 1)
  })
  await moves('same id, same body is accepted and holds once', 0, () => A.sendTransfer(t))
  await moves('same id, other body', 0, () => refused(A.sendTransfer({ ...t, amount: amount(11) }), 'DuplicateIdError'))
  await step('getFulfillment too early', () => refused(A.getFulfillment(t.id), 'MissingFulfillmentError'))
  await moves('wrong fulfillment', 0, () => refused(B.fulfillCondition(t.id, secret().fulfillment), 'NotAcceptedError'))
  await step('fulfill -> outgoing_fulfill', async () => {
    await B.fulfillCondition(t.id, s.fulfillment, 'AQID')
    const [, f, data] = await event(alice, 'outgoing_fulfill', t.id)
    assert.equal(f, s.fulfillment)
    if (!old && meta.urls.transfer_fulfillment2) assert.equal(data, 'AQID')
    await event(bob, 'incoming_fulfill', t.id)
    await holds(alice, 89)
    await holds(bob, 11)
  })
  await moves('second fulfill pays nothing more', 0, () => B.fulfillCondition(t.id, s.fulfillment))
  await step('getFulfillment', async () => assert.equal(await A.getFulfillment(t.id), s.fulfillment))
  const reason = old ? 'no thanks' : { code: 'F99', name: 'Application Error', message: 'no thanks', triggered_by: bob.address, triggered_at: new Date().toISOString(), additional_info: {} }
  await moves('reject after fulfill', 0, () => refused(B.rejectIncomingTransfer(t.id, reason), 'AlreadyFulfilledError'))
  await moves('reject: receiver only, refunds, is final', 0, async () => {
    const s = secret()
    const t = transfer(bob, 5, s)
    await A.sendTransfer(t)
    await assert.rejects(A.rejectIncomingTransfer(t.id, reason))
    await B.rejectIncomingTransfer(t.id, reason)
    assert.deepEqual((await event(alice, 'outgoing_reject', t.id))[1], reason)
    await event(bob, 'incoming_reject', t.id)
    await refused(B.fulfillCondition(t.id, s.fulfillment), 'AlreadyRolledBackError')
    await refused(A.getFulfillment(t.id), 'AlreadyRolledBackError')
  })
  await moves('expiry refunds, late fulfill refused', 0, async () => {
    const s = secret()
    const t = transfer(bob, 5, s, 1500)
    await A.sendTransfer(t)
    await event(alice, 'outgoing_cancel', t.id)
    await event(bob, 'incoming_cancel', t.id)
    await assert.rejects(B.fulfillCondition(t.id, s.fulfillment))
  })
  await moves('insufficient funds', 0, () => refused(A.sendTransfer(transfer(bob, 1000, secret())), old ? 'NotAcceptedError' : 'InsufficientBalanceError'))
  await moves('unknown account', 0, () => refused(A.sendTransfer(transfer({ address: meta.ilp_prefix + 'nobody-' + run }, 1, secret())), old ? 'NotAcceptedError' : 'AccountNotFoundError'))
  await step('unknown transfer', async () => {
    await refused(B.fulfillCondition(crypto.randomUUID(), s.fulfillment), 'TransferNotFoundError')
    await refused(B.getFulfillment(crypto.randomUUID()), 'TransferNotFoundError')
  })
  const ask = { method: 'quote_request', id: crypto.randomUUID(), data: { source_address: alice.address, destination_address: 'example.blue.carol', source_amount: '1' } }
  const answer = { method: 'quote_response', id: ask.id, data: { destination_amount: '2' } }
  const say = (p, to, data) => old ? p.sendMessage({ ledger: meta.ilp_prefix, account: to.address, data }) : p.sendRequest({ ledger: meta.ilp_prefix, to: to.address, custom: data })
  await step('client-to-client request and response', async () => {
    if (old) {
      await say(A, bob, ask)
      const [m] = await event(bob, 'incoming_message')
      assert.deepEqual([m.account, m.data], [alice.address, ask])
      await say(B, alice, answer)
      return assert.deepEqual((await event(alice, 'incoming_message'))[0].data, answer)
    }
    B.registerRequestHandler(async m => {
      assert.deepEqual([m.from, m.custom], [alice.address, ask])
      return { ledger: m.ledger, from: m.to, to: m.from, custom: answer }
    })
    assert.deepEqual((await say(A, bob, ask)).custom, answer)
  })
  await step('message to an account that is not listening', () => refused(say(A, offline, ask), 'NoSubscriptionsError'))
  await step('disconnect', async () => { await A.disconnect(); await event(alice, 'disconnect'); await B.disconnect() })
}

// Prepared-and-fulfilled transfers a second: each payer has its own pair of accounts, one transfer in flight.
async function bench (seconds) {
  meta = (await api('GET', '/')).body
  for (const payers of [1, 8]) {
    const pairs = []
    for (let i = 0; i < payers; i++) {
      const pair = [await account(`s${payers}x${i}`, 1000000), await account(`r${payers}x${i}`, 0)]
      for (const a of pair) await a.plugin.connect()
      pairs.push(pair)
    }
    let done = 0
    const errors = {}
    const start = Date.now()
    await Promise.all(pairs.map(async ([a, b]) => {
      while (Date.now() - start < seconds * 1000) {
        const s = secret()
        const t = transfer(b, 1, s)
        try { await a.plugin.sendTransfer(t); await b.plugin.fulfillCondition(t.id, s.fulfillment); done++ } catch (e) { failed++; errors[e.name] = (errors[e.name] || 0) + 1 }
      }
    }))
    console.log(`${payers} payer(s): ${(done * 1000 / (Date.now() - start)).toFixed(1)} transfers/s, ${done} done, errors ${JSON.stringify(errors)}`)
  }
}

(opt.bench ? bench(Number(opt.bench)) : check()).then(() => {
  if (!opt.bench) console.log(`${passed} passed, ${failed} failed (ilp-plugin-bells ${require(pkg + '/package.json').version}, node ${process.version})`)
  process.exit(failed ? 1 : 0)
}, e => { console.error(e); process.exit(1) })

#!/usr/bin/env node
// The published ilp library, of 2016 and of 2017, quotes and pays across the ledgers of network.js.
//   node payments.js MISSIVE DIR
'use strict'
const assert = require('assert/strict')
const crypto = require('crypto')
const { execFile, spawn } = require('child_process')
const { promisify } = require('util')
const ilp2016 = require('ilp-2016')
const ilp2017 = require('ilp')
const Plugin2016 = require('bells-2016')
const Plugin2017 = require('ilp-plugin-bells')
const { Client } = require('ilp-core')
const packets = require('ilp-packet')
const { LiquidityCurve } = require('ilp-routing-2017')
const network = require('./network')

const [missive, dir] = process.argv.slice(2)
let passed = 0
let failed = 0
let stray = []
process.on('unhandledRejection', e => stray.push(e)) // how a client shows a notification that it cannot read

const limited = promise => Promise.race([promise, new Promise((resolve, reject) => setTimeout(reject, 60000, new Error('timed out')))])
const next = (emitter, event) => new Promise(resolve => emitter.once(event, (...values) => resolve(values)))

function fail (name, e) {
  failed++
  console.log(`FAIL ${name}: ${e.stack}`)
}

async function step (name, run) {
  try {
    await limited(run())
    assert.deepEqual(stray, [])
    passed++
    console.log('ok   ' + name)
  } catch (e) {
    fail(name, e)
  }
  stray = []
}

// moves checks by how much pay changes each [ledger, account, amount].
async function moves (changes, pay) {
  const balances = () => Promise.all(changes.map(([ledger, user]) => ledger.balance(user)))
  const before = await balances()
  await pay()
  const moved = (await balances()).map((after, i) => +(after - before[i]).toFixed(4))
  assert.deepEqual(moved, changes.map(change => change[2]))
}

// A user2016 pays and is paid with ilp 7, whose transfers live for ten seconds, whatever was quoted.
async function user2016 (ledger, name) {
  const plugin = new Plugin2016(ledger.login(name))
  const client = new Client(plugin)
  const [sender, receiver] = [ilp2016.createSender({ client }), ilp2016.createReceiver({ client })]
  await receiver.listen()
  const bill = amount => receiver.createRequest({ amount, data: { for: 'tea <&> café', n: 1.5, z: [null], a: {} } })
  const pay = async bill => assert.match(await sender.payRequest(await sender.quoteRequest(bill)), /^cf:0:/)
  return { plugin, client, sender, bill, pay, address: ledger.prefix + name }
}

// refusedBy has a payee turn a payment down, and returns what its payer is told.
async function refusedBy (payee, payer) {
  const payment = await payer.sender.quoteRequest(payee.bill('1'))
  payment.destinationMemo.expires_at = '2016-12-01T00:00:00.000Z'
  const told = next(payer.plugin, 'outgoing_reject')
  await payer.client.sendQuotedPayment(payment)
  return (await told)[1]
}

async function of2016 ({ eur, usd, cash }) {
  const [alice, bob, carol] = await Promise.all([user2016(eur, 'alice'), user2016(usd, 'bob'), user2016(cash, 'carol')])
  const quotes = async (payer, address) => [await payer.sender.quoteSourceAmount(address, '10'), await payer.sender.quoteDestinationAmount(address, '10')]

  // 1.10 less the spread is 1.0978, and the slippage is 0.001.
  await step('ilp 7 quotes', async () => assert.deepEqual(await quotes(alice, bob.address), ['10.967', '9.12']))
  await step('ilp 7 pays', () => moves([[eur, 'alice', -9.12], [eur, 'connie', 9.12], [usd, 'connie', -10], [usd, 'bob', 10]], () => alice.pay(bob.bill('10'))))
  await step('ilp-core quotes with numbers', async () => {
    const quote = await alice.client.quote({ destinationAddress: bob.address, sourceAmount: 0.29, destinationExpiryDuration: 3 })
    assert.deepEqual([quote.sourceAmount, quote.destinationAmount], ['0.29', '0.318'])
  })
  await step('ilp-core is told of a method that is not known', () => assert.rejects(
    alice.client._sendAndReceiveMessage({ ledger: eur.prefix, account: eur.prefix + 'connie', data: { method: 'weather', data: {} } }), /not this "weather"/))

  // npm's connector keeps 0.002 too.
  await step('ours, then npm\'s: quotes', async () => assert.deepEqual(await quotes(alice, carol.address), ['10.94', '9.14']))
  await step('ours, then npm\'s: pays', () => moves(
    [[eur, 'alice', -9.14], [eur, 'connie', 9.14], [usd, 'connie', -10.0338], [usd, 'mark', 10.0338], [cash, 'mark', -10], [cash, 'carol', 10]],
    () => alice.pay(carol.bill('10'))))
  await step('ours, then npm\'s: a rejection comes back', async () => assert.equal(await refusedBy(carol, alice), 'expired'))

  // It prices an account from our announced route, and asks us about an address below one.
  for (const address of [alice.address, alice.address + '.bill']) {
    await step(`npm's, then ours: quotes to ${address}`, async () => {
      const [delivered, cost] = await quotes(carol, address)
      assert.deepEqual([delivered.slice(0, 4), cost], ['9.04', '11.06']) // it does not round on others' ledgers
    })
  }
  await step('npm\'s, then ours: pays', () => moves(
    [[cash, 'carol', -11.06], [cash, 'mark', 11.06], [usd, 'mark', -11.0378], [usd, 'connie', 11.0378], [eur, 'connie', -10], [eur, 'alice', 10]],
    () => carol.pay(alice.bill('10'))))
  await step('npm\'s, then ours: a rejection comes back', async () => assert.equal(await refusedBy(alice, carol), 'expired'))
}

// The commands, unlike ilp 7, keep to the quoted expiry, which each connector must then accept.
async function byCommand (from, payer, to, payee) {
  const options = { env: { MISSIVE_PASSWORD: from.login(payer).password } }
  const receiver = spawn(missive, ['receive', '--ledger', to.url, '--account', payee, '--amount', '2'], options)
  try {
    const bill = String(await next(receiver.stdout, 'data')).trim().split(/\s+/)
    await moves([[to, payee, 2]], () => promisify(execFile)(missive, ['pay', '--ledger', from.url, '--account', payer, '--max', '3', ...bill], options))
  } finally {
    receiver.kill()
  }
}

async function of2017 ({ eur, usd }) {
  const [ann, ben] = [new Plugin2017(eur.login('ann')), new Plugin2017(usd.login('ben'))]
  await Promise.all([ann.connect(), ben.connect()])
  const connie = eur.prefix + 'connie'
  const receiverSecret = crypto.randomBytes(32)
  const psk = ilp2017.PSK.generateParams({ destinationAccount: ben.getAccount(), receiverSecret })
  const spspResponse = {
    destination_account: psk.destinationAccount,
    shared_secret: psk.sharedSecret,
    minimum_destination_amount: '1',
    maximum_destination_amount: '1000000',
    ledger_info: { currency_code: 'USD', currency_scale: 4 },
    receiver_info: {}
  }
  const pay = async (amount, memo) => ilp2017.SPSP.sendPayment(ann, { ...await ilp2017.SPSP.quote(ann, { spspResponse, ...amount }), memo })
  await ilp2017.PSK.listen(ben, { receiverSecret }, ({ data, fulfill }) => {
    if (JSON.parse(data).for !== 'tea'.repeat(100)) throw new Error('only for tea')
    return fulfill()
  })
  const tea = { for: 'tea'.repeat(100) } // so that the packet's length takes two bytes

  await step('ilp 11 quotes', async () => {
    const quote = amount => ilp2017.ILQP.quote(ann, { destinationAddress: psk.destinationAccount, ...amount })
    assert.equal((await quote({ sourceAmount: '1000' })).destinationAmount, '109670')
    assert.equal((await quote({ destinationAmount: '100000' })).sourceAmount, '912')
  })
  await step('ilp 11 pays by source amount', () => moves([[eur, 'ann', -10], [usd, 'ben', 10.967]], () => pay({ sourceAmount: '10' }, tea)))
  await step('ilp 11 pays by destination amount', () => moves([[eur, 'ann', -9.12], [usd, 'ben', 10]], () => pay({ destinationAmount: '10' }, tea)))
  await step('ilp 11 gets a rejection back', () => moves([[eur, 'ann', 0]], () =>
    assert.rejects(pay({ sourceAmount: '1' }, { for: 'rum' }), { code: 'F00', message: /only for tea/, triggered_by: ben.getAccount() })))
  await step('ilp 11 asks for liquidity', async () => {
    const quoteQuery = { destinationAccount: psk.destinationAccount, destinationHoldDuration: 10000 }
    const { liquidityCurve, appliesToPrefix, expiresAt } = await ilp2017.ILQP.quoteByConnector({ plugin: ann, connector: connie, quoteQuery })
    const curve = new LiquidityCurve(Buffer.from(liquidityCurve)) // as the connectors of 2017 read it
    assert.deepEqual([String(curve.amountAt(1000)), appliesToPrefix, expiresAt > new Date()], ['109670', usd.prefix, true])
  })
  await step('ilp 11 is told why there is no quote', () => assert.rejects(
    ilp2017.ILQP.quote(ann, { destinationAddress: 'g.moon.bob', sourceAmount: '1' }), /remote quote error: Unreachable/))
  await step('the 2017 plugin is told of a request that is not known', async () => {
    for (const request of [{ ilp: 'YwEA' }, { ilp: 'BA' }, { custom: { n: 1 } }, { custom: { method: 'broadcast_routes', data: {} } }]) {
      const reply = await ann.sendRequest({ ledger: eur.prefix, to: connie, ...request })
      const { code, triggeredBy } = packets.deserializeIlpError(Buffer.from(reply.ilp, 'base64'))
      assert.deepEqual([code, triggeredBy], ['F00', connie])
    }
  })
}

async function main () {
  try {
    const ledgers = await limited(network.start(missive, dir))
    await of2016(ledgers)
    await of2017(ledgers)
    await step('ours, then npm\'s: missive pay', () => byCommand(ledgers.eur, 'ann', ledgers.cash, 'dave'))
    await step('npm\'s, then ours: missive pay', () => byCommand(ledgers.cash, 'dave', ledgers.eur, 'eve'))
  } catch (e) {
    fail('setting up', e)
  }
  await step('no program ended early', async () => assert.deepEqual(await network.stop(), []))
  if (failed) console.log(network.output())
  console.log(`${passed} passed, ${failed} failed`)
  process.exit(failed ? 1 : 0)
}
main()

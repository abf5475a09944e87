// Unmodified js-libp2p nodes for js_test.go, on loopback: node --experimental-websocket peer.mjs VERSION
// It reads commands and prints results, one JSON value a line, and ends with its input.
//
//   {Security, Listen}       starts a node; prints its address, then each /record stream
//   {Security, Dial, Count}  prints what each of so many new nodes learned from the Missive node there
import { once } from 'node:events'
import { createInterface } from 'node:readline'

// Node.js 20 lacks this.
Promise.withResolvers ??= () => {
  const resolvers = {}
  resolvers.promise = new Promise((resolve, reject) => Object.assign(resolvers, { resolve, reject }))
  return resolvers
}

const js = await import(`./${process.argv[2]}/stack.mjs`)
const say = value => console.log(JSON.stringify(value))

const start = (security, address, listen) => js.createLibp2p({
  addresses: { listen },
  transports: address.includes('/quic-v1') ? [js.quic({ ipv6: false })] : [js.tcp(), js.webSockets()],
  connectionEncrypters: [js[security]()],
  streamMuxers: [js.yamux()],
  connectionManager: { inboundConnectionThreshold: 1000 },
  services: { echo: js.echo(), ping: js.ping(), identify: js.identify(), identifyPush: js.identifyPush() }
})

async function readAll (stream) {
  const pieces = []
  for await (const piece of js.piecesOf(stream)) pieces.push(piece.subarray())
  return Buffer.concat(pieces)
}

async function listen (security, address) {
  const node = await start(security, address, [address])
  // It answers only once the stream has ended.
  await js.handle(node, '/record', async (stream, connection) => {
    const data = await readAll(stream)
    say({ peer: connection.remotePeer.toString(), data: data.toString('base64') })
    await js.writeAndClose(stream, data).catch(() => {}) // a sender may have left
  })
  // js-libp2p pushes only to the peers that it has identified by then.
  const identified = new Set()
  node.addEventListener('peer:identify', ({ detail }) => identified.add(detail.connection.id))
  await js.handle(node, '/push', async (stream, connection) => {
    while (!identified.has(connection.id)) await once(node, 'peer:identify')
    await js.handle(node, `/pushed/${connection.remotePeer}`, () => {})
    await stream.close()
  })
  say(node.getMultiaddrs()[0].toString())
}

async function dial (security, address, secondMessage) {
  const node = await start(security, address, [])
  const options = { signal: AbortSignal.timeout(60000) }
  const nextProtocol = `/pushed/${node.peerId}`
  const identified = once(node, 'peer:identify', options)
  const pushed = new Promise(resolve => node.addEventListener('peer:update', ({ detail }) => {
    if (detail.peer.protocols.includes(nextProtocol)) resolve(true)
  }))
  const connection = await node.dial(js.multiaddr(address), options)

  const stream = await connection.newStream(['/echo/next', '/echo'], options)
  const sent = Buffer.concat([Buffer.from([2]), Buffer.from('hi'), secondMessage])
  const [echo] = await Promise.all([readAll(stream), js.writeAndClose(stream, sent)])
  const [{ detail: info }] = await identified
  // Only once: js-libp2p 3 returns before the stream has ended, and allows itself no second.
  await node.services.ping.ping(connection.remotePeer, options)
  const refusal = await connection.newStream('/nobody', options).then(() => 'none', error => error.name)
  // The node then registers nextProtocol.
  await readAll(await connection.newStream('/push', options))
  say({
    agent: info.agentVersion,
    signed: info.signedPeerRecord !== undefined,
    refusal,
    echoed: echo.equals(sent),
    pushed: await pushed
  })
  await node.stop()
}

// A message of 0x80 0x80 0x20 = 512 KiB, which is more than a window.
const large = Buffer.concat([Buffer.from([0x80, 0x80, 0x20]), Buffer.alloc(512 << 10, 'x')])

for await (const line of createInterface({ input: process.stdin })) {
  const { Security, Listen, Dial, Count = 0 } = JSON.parse(line)
  if (Listen) await listen(Security, Listen)
  for (let i = 0; i < Count; i++) await dial(Security, Dial, i === 0 ? large : Buffer.alloc(0))
}
process.exit(0)

// An unmodified js-libp2p node for js_test.go, on loopback. It prints one JSON value a line.
//
//   node peer.mjs listen       its addresses, then the bytes of each /log stream; ends with its input
//   node peer.mjs dial ADDR    what it learned from the Missive node there
import { noise } from '@chainsafe/libp2p-noise'
import { yamux } from '@chainsafe/libp2p-yamux'
import { identify, identifyPush } from '@libp2p/identify'
import { ping } from '@libp2p/ping'
import { tcp } from '@libp2p/tcp'
import { webSockets } from '@libp2p/websockets'
import { multiaddr } from '@multiformats/multiaddr'
import { createLibp2p } from 'libp2p'
import { once } from 'node:events'

const [mode, address] = process.argv.slice(2)
const say = value => console.log(JSON.stringify(value))

async function readAll (stream) {
  const pieces = []
  for await (const piece of stream.source) pieces.push(piece.subarray())
  return Buffer.concat(pieces)
}

const node = await createLibp2p({
  addresses: { listen: mode === 'listen' ? ['/ip4/127.0.0.1/tcp/0', '/ip4/127.0.0.1/tcp/0/ws'] : [] },
  transports: [tcp(), webSockets()],
  connectionEncrypters: [noise()],
  streamMuxers: [yamux()],
  connectionManager: { inboundConnectionThreshold: 100 },
  services: { ping: ping(), identify: identify(), identifyPush: identifyPush() }
})

if (mode === 'listen') {
  await node.handle('/echo', ({ stream }) => stream.sink(stream.source).catch(() => {}))
  await node.handle('/log', async ({ stream }) => {
    say((await readAll(stream)).toString('base64'))
    await stream.close()
  })
  say(node.getMultiaddrs().map(String))
  process.stdin.on('end', () => process.exit(0)).resume()
} else {
  const options = { signal: AbortSignal.timeout(20000) }
  // js-libp2p identifies each new connection, and refuses a second identify while that one runs.
  const identified = once(node, 'peer:identify', options)
  const connection = await node.dial(multiaddr(address), options)
  const [{ detail: info }] = await identified
  for (let i = 0; i < 3; i++) await node.services.ping.ping(connection.remotePeer, options)
  const refusal = await connection.newStream('/nobody', options).then(() => 'none', error => error.name)

  // The node registers /pushed when it first echoes.
  const pushed = new Promise(resolve => node.addEventListener('peer:update', ({ detail }) => {
    if (detail.peer.protocols.includes('/pushed')) resolve(true)
  }))
  const stream = await connection.newStream(['/echo/next', '/echo'], options)
  // Two messages: "hi", and 0x80 0x80 0x20 = 512 KiB.
  const sent = Buffer.concat([Buffer.from([2]), Buffer.from('hi'), Buffer.from([0x80, 0x80, 0x20]), Buffer.alloc(512 << 10, 'x')])
  const [echo] = await Promise.all([readAll(stream), stream.sink([sent])])
  say({
    agent: info.agentVersion,
    signed: info.signedPeerRecord !== undefined,
    refusal,
    echoed: echo.equals(sent),
    pushed: await pushed
  })
  process.exit(0)
}

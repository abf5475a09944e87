// js-libp2p 2, whose streams are a source and a sink.
export { noise } from '@chainsafe/libp2p-noise'
export { quic } from '@chainsafe/libp2p-quic'
export { yamux } from '@chainsafe/libp2p-yamux'
export { echo } from '@libp2p/echo'
export { identify, identifyPush } from '@libp2p/identify'
export { ping } from '@libp2p/ping'
export { tcp } from '@libp2p/tcp'
export { tls } from '@libp2p/tls'
export { webSockets } from '@libp2p/websockets'
export { multiaddr } from '@multiformats/multiaddr'
export { createLibp2p } from 'libp2p'

export const handle = (node, protocol, handler) =>
  node.handle(protocol, ({ stream, connection }) => handler(stream, connection))
export const piecesOf = stream => stream.source
export const writeAndClose = (stream, data) => stream.sink([data])

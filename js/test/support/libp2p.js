// Stock js-libp2p, to be bundled for a page.

import { noise } from '@chainsafe/libp2p-noise'
import { yamux } from '@chainsafe/libp2p-yamux'
import { webSockets } from '@libp2p/websockets'
import { webTransport } from '@libp2p/webtransport'
import { createLibp2p } from 'libp2p'
import { multiaddr } from '@multiformats/multiaddr'

export { lpStream } from '@libp2p/utils'

/** Dials those of a node's addresses that are on a transport. */
export async function dial(address, transport) {
  const node = await createLibp2p({
    transports: [webTransport(), webSockets()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()],
    connectionGater: { denyDialMultiaddr: () => false }, // in a browser it refuses private addresses
  })
  const addresses = address.split(',').filter((one) => one.includes('/webtransport') === (transport === 'webtransport'))
  return { node, connection: await node.dial(addresses.map((one) => multiaddr(one))) }
}

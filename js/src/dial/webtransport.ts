import { equalBytes } from '@noble/ciphers/utils.js'
import type { Endpoint } from '../address/address.js'
import { messageOf, MissiveError } from '../errors.js'
import { PerStream } from '../session/perstream.js'
import { StaticId } from '../wire/messages.js'
import type { Carrier } from './carrier.js'
import { streamPipe } from './pipe.js'
import { secure } from './secure.js'

export async function dialWebTransport({ url, hashes }: Endpoint, peer: string, signal: AbortSignal): Promise<Carrier> {
  if (typeof WebTransport === 'undefined') {
    throw new MissiveError('bad-address', 'there is no WebTransport here: it needs a browser that has it, and a page from https or localhost')
  }
  if (hashes.length === 0) throw new MissiveError('certificate-hash', 'wrong certificate hash: the address has no /certhash')
  const session = new WebTransport(url, {
    serverCertificateHashes: hashes.map((multihash) => ({ algorithm: 'sha-256', value: multihash.slice(2) })),
  })
  session.closed.catch(() => undefined) // the calls that fail with it report it
  signal.addEventListener('abort', () => session.close())
  try {
    await session.ready
  } catch (cause) {
    // A browser keeps the cause from the page.
    const causes = 'the certificate hash is wrong or has run out, nobody listens there, or the node is full or refuses this origin'
    throw new MissiveError('unreachable', `${causes} (${messageOf(cause)})`, { cause })
  }
  const proven = await secure(streamPipe(await session.createBidirectionalStream()), peer)
  const { webtransportCerthashes: vouched = [], multiselect } = proven.extensions
  // Only this ties the peer to the encryption: anybody in between would have had to show a certificate of their own.
  if (!hashes.every((hash) => vouched.some((other) => equalBytes(hash, other)))) {
    throw new MissiveError('certificate-hash', 'wrong certificate hash: the node does not vouch for one that the address has')
  }
  if (!multiselect) throw new MissiveError('unsupported', 'the peer is not a Missive node')
  return { proven, extensions: { multiselect }, muxerId: StaticId.OwnStreams, openMuxer: () => new PerStream(session) }
}

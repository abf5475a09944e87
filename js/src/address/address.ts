// From a node's address to the URLs that a web page can dial.

import { base32nopad, base58, base64urlnopad } from '@scure/base'
import { asError } from '../errors.js'
import { isTicket, parseTicket } from './ticket.js'

export type Transport = 'webtransport' | 'websocket'

export interface Endpoint {
  transport: Transport
  url: string
  /** The SHA-256 multihashes of WebTransport's certificates. */
  hashes: Uint8Array[]
}

export interface Address {
  peer: string
  endpoints: Endpoint[]
}

const MAX_LENGTH = 65536

const HOST = String.raw`^/(?<family>ip[46]|dns[46]?)/(?<host>[^/\\@?#]+)`
const WEBTRANSPORT = new RegExp(HOST + String.raw`/udp/(?<port>\d+)/quic-v1(?:/sni/[^/]+)?/webtransport(?<hashes>(?:/certhash/[^/]+)*)$`)
const WEBSOCKET = new RegExp(
  HOST +
    String.raw`/tcp/(?<port>\d+)(?<tls>/tls(?:/sni/(?<name>[^/\\@?#]+))?)?(?:/http-path/(?<before>[^/]+))?/(?<ws>wss?)(?:/http-path/(?<after>[^/]+))?$`,
)

/** Reads a ticket, or multiaddrs that end in /p2p/ID and are joined by commas, as a person pastes them. */
export async function parseAddress(pasted: string): Promise<Address> {
  try {
    if (typeof pasted !== 'string') throw new Error(`an address is a string, and not ${Object.prototype.toString.call(pasted)}`)
    if (pasted.length > MAX_LENGTH) throw new Error(`the address has over ${MAX_LENGTH} characters`)
    const { peer, multiaddrs } = isTicket(pasted) ? await parseTicket(pasted) : parseMultiaddrs(pasted)
    const endpoints = multiaddrs.flatMap(endpointsOf)
    if (endpoints.length === 0) throw new Error('the address has no /webtransport or /ws that is not through a relay')
    if (!/^12D3KooW.{44}$/.test(peer)) throw new Error(`the client can check only an Ed25519 key, which ${peer} is not`)
    return { peer, endpoints }
  } catch (error) {
    throw asError(error, 'bad-address')
  }
}

function parseMultiaddrs(pasted: string): { peer: string; multiaddrs: string[] } {
  const parts = pasted.split(/[,\s]+/).map((part) => part.replace(/[\p{Quotation_Mark}\p{Cf}`]/gu, ''))
  const peers = new Set<string>()
  const multiaddrs = []
  for (const part of parts.filter(Boolean)) {
    const [, multiaddr, id] = /^(\/.*)\/(?:p2p|ipfs)\/([^/]+)\/?$/.exec(part) ?? []
    if (!multiaddr || !id) throw new Error('an address is a ticket, or like /ip4/192.0.2.1/tcp/4001/ws/p2p/PEER-ID')
    peers.add(parsePeerId(id))
    multiaddrs.push(multiaddr)
  }
  const [peer, other] = peers
  if (!peer) throw new Error('the address is empty')
  if (other) throw new Error(`an address names one peer, and this has both ${peer} and ${other}`)
  return { peer, multiaddrs }
}

function parsePeerId(id: string): string {
  try {
    // A CID has its version and codec before the multihash.
    const multihash = id.startsWith('b') ? base32nopad.decode(id.slice(1).toUpperCase()).subarray(2) : base58.decode(id)
    if (multihash[1] === multihash.length - 2) return base58.encode(multihash)
  } catch {
    // It is as wrong as one of another length.
  }
  throw new Error(`the address does not end in a peer id: ${JSON.stringify(id.slice(0, 80))}`)
}

function parseHash(multibase: string): Uint8Array {
  if (!/^uEi[A-D][\w-]{42}[AQgw]$/.test(multibase)) throw new Error('a certificate hash must be a whole SHA-256 in base64url, like uEi…')
  return base64urlnopad.decode(multibase.slice(1))
}

function endpointsOf(multiaddr: string): Endpoint[] {
  const parts: Record<string, string | undefined> | undefined = (WEBTRANSPORT.exec(multiaddr) ?? WEBSOCKET.exec(multiaddr))?.groups
  if (!parts) return []
  const { family, host = '', port = '', hashes, tls, name, ws, before, after } = parts
  // A browser sends the name that it connects to, so it goes by that.
  const authority = `${name ?? (family === 'ip6' ? `[${host}]` : host)}:${port}`
  if (!URL.canParse(`http://${authority}`)) throw new Error(`${JSON.stringify(authority)} is not a host and a port`)
  if (hashes !== undefined) {
    const url = `https://${authority}/.well-known/libp2p-webtransport?type=noise`
    return [{ transport: 'webtransport', url, hashes: hashes.split('/certhash/').slice(1).map(parseHash) }]
  }
  const url = new URL(`${tls || ws === 'wss' ? 'wss' : 'ws'}://${authority}`)
  url.pathname = decodeURIComponent((before ?? after ?? '').replaceAll('+', ' '))
  return [{ transport: 'websocket', url: url.href, hashes: [] }]
}

// Tickets, as docs/addresses.md lays them out. They are read into the text of multiaddrs.

import { equalBytes } from '@noble/ciphers/utils.js'
import { base58, base64urlnopad } from '@scure/base'
import { join, Reader, text } from '../wire/bytes.js'
import { sha256 } from '../wire/crypto.js'

const DIGITS = '123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz'
const MAX_LENGTH = 250
const HAS_SECRET = 4
const SAME_PORT = 16
const RELAY = 6
const RAW = 7

/** Each kind of peer id: its prefix, and how many bytes follow. */
const idKinds: [number[], number][] = [
  [[0, 36, 8, 1, 18, 32], 32],
  [[0, 37, 8, 2, 18, 33], 33],
  [[18, 32], 32],
]

/** Removes what a terminal, a mail program or a chat puts in and around a long word. */
const clean = (pasted: string) => pasted.replace(/[\s\p{Quotation_Mark}\p{Cf}`<>()*.,;\\]/gu, '')

/** Reports whether text is meant as a ticket, sound or not. */
export const isTicket = (pasted: string) => /^mv\d/i.test(clean(pasted))

export async function parseTicket(pasted: string): Promise<{ peer: string; multiaddrs: string[] }> {
  const reader = new Reader(await checkedBytes(clean(pasted)))
  try {
    const head = reader.u8()
    const peer = readId(reader, head & ~HAS_SECRET)
    if (head & HAS_SECRET) reader.take(12)
    return { peer, multiaddrs: readItems(reader) }
  } catch (cause) {
    throw new Error('the ticket is malformed', { cause })
  }
}

async function checkedBytes(ticket: string): Promise<Uint8Array> {
  if (ticket[2] !== '1') throw new Error('the ticket is mistyped, or from a later version of Missive')
  const stray = /[^1-9A-HJ-NP-Za-km-z]/.exec(ticket)
  if (stray) throw new Error(`the ticket is mistyped: no ticket has ${JSON.stringify(stray[0])}`)
  if (ticket.length < 5) throw new Error('the ticket is cut short')
  const length = DIGITS.indexOf(ticket.charAt(3)) * DIGITS.length + DIGITS.indexOf(ticket.charAt(4))
  if (Math.max(length, ticket.length) > MAX_LENGTH) throw new Error('the ticket is mistyped: it is too long')
  const bytes = base58.decode(ticket.slice(5))
  const body = bytes.subarray(0, -3)
  const isSound = equalBytes(bytes.subarray(-3), (await sha256(body)).subarray(0, 3))
  if (isSound && ticket.length === length) return body
  if (!isSound && ticket.length < length) throw new Error(`the ticket is cut short: it has ${ticket.length} of its ${length} characters`)
  throw new Error('the ticket is mistyped: its checksum or its length is wrong')
}

function readId(reader: Reader, kind: number): string {
  const idKind = idKinds[kind]
  if (!idKind) throw new Error('unknown kind of peer id')
  return base58.encode(join([idKind[0], reader.take(idKind[1])]))
}

function readItems(reader: Reader): string[] {
  const multiaddrs = []
  let host = ''
  let port: number | undefined
  let circuit = ''
  while (reader.left > 0) {
    const tag = reader.u8()
    const kind = tag >> 5
    if (kind === RELAY) {
      circuit = `/p2p/${readId(reader, tag & 31)}/p2p-circuit`
      continue
    }
    if (kind === RAW) {
      multiaddrs.push(readMultiaddr(reader.take(reader.u8())) + circuit)
      continue
    }
    if (kind > 0) host = readHost(reader, kind)
    if (!(tag & SAME_PORT)) port = reader.u16()
    if (!host || port === undefined) throw new Error('an address has no host or no port')
    for (const transport of readTransports(reader, tag & 15, port)) multiaddrs.push(host + transport + circuit)
  }
  return multiaddrs
}

function readTransports(reader: Reader, bits: number, port: number): string[] {
  if (bits === 0) {
    const hashes = Array.from({ length: reader.u8() }, () => certhash(join([[18, 32], reader.take(32)])))
    return [`/udp/${port}/quic-v1/webtransport${hashes.join('')}`]
  }
  const tail = bits & 8 ? readTail(reader) : ''
  return [`/udp/${port}/noise`, `/udp/${port}/quic-v1`, `/tcp/${port}`, `/tcp/${port}${tail}`].filter((_, bit) => bits & (1 << bit))
}

function readTail(reader: Reader): string {
  const head = reader.u8()
  return (['', '/ws', '/tls/ws', '/wss'][head >> 6] ?? '') + readMultiaddr(reader.take(head & 63))
}

const ip4 = (reader: Reader) => `/ip4/${reader.take(4).join('.')}`

function ip6(reader: Reader): string {
  const groups = Array.from({ length: 8 }, () => reader.u16().toString(16))
  return `/ip6/${new URL(`http://[${groups.join(':')}]`).hostname.slice(1, -1)}`
}

const certhash = (multihash: Uint8Array) => `/certhash/u${base64urlnopad.encode(multihash)}`

function readHost(reader: Reader, kind: number): string {
  if (kind === 1) return ip4(reader)
  if (kind === 2) return ip6(reader)
  let name = ''
  const number = reader.take(reader.u8()).reduce((n, byte) => n * 256n + BigInt(byte), 0n)
  for (let n = number; n >= 39n; n /= 39n) name = '0123456789abcdefghijklmnopqrstuvwxyz-._'.charAt(Number(n % 39n)) + name
  return `/${['dns', 'dns4', 'dns6'][kind - 3] ?? ''}/${name}`
}

const sized = (reader: Reader) => reader.take(reader.uv())

/** The components that a web page could need, by their codes in the multiaddr table. */
const components: Record<number, ((reader: Reader) => string) | undefined> = {
  4: ip4,
  6: (reader) => `/tcp/${reader.u16()}`,
  41: ip6,
  53: (reader) => `/dns/${text(sized(reader))}`,
  54: (reader) => `/dns4/${text(sized(reader))}`,
  55: (reader) => `/dns6/${text(sized(reader))}`,
  273: (reader) => `/udp/${reader.u16()}`,
  448: () => '/tls',
  449: (reader) => `/sni/${text(sized(reader))}`,
  461: () => '/quic-v1',
  465: () => '/webtransport',
  466: (reader) => certhash(sized(reader)),
  477: () => '/ws',
  478: () => '/wss',
  481: (reader) => `/http-path/${encodeURIComponent(text(sized(reader)))}`,
}

/** A binary multiaddr with any other component ends in `/unknown`, and so is not dialled. */
function readMultiaddr(bytes: Uint8Array): string {
  let multiaddr = ''
  for (const reader = new Reader(bytes); reader.left > 0; ) {
    const component = components[reader.uv()]
    if (!component) return `${multiaddr}/unknown`
    multiaddr += component(reader)
  }
  return multiaddr
}

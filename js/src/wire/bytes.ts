// The numbers and lengths of the wire format: u8 to u32 are big-endian, and uv is a varint.

import { malformed } from '../errors.js'

export type Bytes = Uint8Array<ArrayBuffer>
export type Part = ArrayLike<number>

export const empty: Bytes = new Uint8Array()

const encoder = new TextEncoder()
const decoder = new TextDecoder('utf-8', { ignoreBOM: true })

export const utf8 = (text: string): Bytes => encoder.encode(text)
export const text = (bytes: Uint8Array): string => decoder.decode(bytes)

export const u16 = (n: number) => [n >>> 8, n & 255]
export const u32 = (n: number) => [n >>> 24, (n >>> 16) & 255, (n >>> 8) & 255, n & 255]

export function uv(n: number): number[] {
  const bytes = []
  for (; n > 127; n = Math.floor(n / 128)) bytes.push((n % 128) | 128)
  bytes.push(n)
  return bytes
}

export const lengthOf = (parts: Part[]) => parts.reduce((sum, part) => sum + part.length, 0)

export function join(parts: Part[]): Bytes {
  const joined = new Uint8Array(lengthOf(parts))
  let offset = 0
  for (const part of parts) {
    joined.set(part, offset)
    offset += part.length
  }
  return joined
}

/** Returns the bytes after their uv length. */
export const delimited = (bytes: Part): Bytes => join([uv(bytes.length), bytes])

/** Takes fields from the front of some bytes, and throws if they run out. */
export class Reader {
  readonly #bytes: Uint8Array
  #offset = 0

  constructor(bytes: Uint8Array) {
    this.#bytes = bytes
  }

  get left(): number {
    return this.#bytes.length - this.#offset
  }

  /** The result shares the reader's bytes. */
  take(length = this.left): Uint8Array {
    if (length > this.left) throw malformed('it is cut short')
    this.#offset += length
    return this.#bytes.subarray(this.#offset - length, this.#offset)
  }

  u8(): number {
    const byte = this.#bytes[this.#offset]
    if (byte === undefined) throw malformed('it is cut short')
    this.#offset++
    return byte
  }

  u16(): number {
    return this.u8() * 256 + this.u8()
  }

  u32(): number {
    return this.u16() * 65536 + this.u16()
  }

  /** Rounds a number above 2^53. No count or length is that large. */
  uv(): number {
    let n = 0
    for (let shift = 0; ; shift += 7) {
      const byte = this.u8()
      if (shift === 63 && byte > 1) throw malformed('a varint has over 64 bits')
      n += (byte & 127) * 2 ** shift
      if (byte < 128) return n
    }
  }
}

/** Cuts a byte stream into the messages that follow their lengths. */
export class Deframer {
  #pieces: Uint8Array[] = []
  #length = 0
  #wanted = 0 // how much the next message is known to need

  push(bytes: Uint8Array): void {
    this.#pieces.push(bytes)
    this.#length += bytes.length
  }

  /** Returns the next message with a uv length, if it is whole. A length over the limit throws at once. */
  next(limit: number): Uint8Array | undefined {
    return this.#cut((reader, bytes) => {
      if (bytes.length < 10 && bytes.every((byte) => byte > 127)) return undefined
      const length = reader.uv()
      if (length > limit) throw malformed(`${length} bytes are announced, and the limit is ${limit}`)
      return length
    })
  }

  /** Likewise with a u16 length. */
  next16(): Uint8Array | undefined {
    return this.#cut((reader) => (reader.left < 2 ? undefined : reader.u16()))
  }

  /** Returns all that has not been taken, and keeps it. */
  peek(): Uint8Array {
    if (this.#pieces.length > 1) this.#pieces = [join(this.#pieces)]
    return this.#pieces[0] ?? empty
  }

  #cut(readLength: (reader: Reader, bytes: Uint8Array) => number | undefined): Uint8Array | undefined {
    if (this.#length === 0 || this.#length < this.#wanted) return undefined
    const bytes = this.peek()
    const reader = new Reader(bytes)
    const length = readLength(reader, bytes)
    if (length === undefined) return undefined
    if (length > reader.left) {
      this.#wanted = bytes.length - reader.left + length
      return undefined
    }
    const message = reader.take(length)
    this.#wanted = 0
    this.#length = reader.left
    this.#pieces = reader.left > 0 ? [reader.take()] : []
    return message
  }
}

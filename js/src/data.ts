// What callers hand over.

import { utf8 } from './wire/bytes.js'
import { MAX_DATA, MAX_UNRELIABLE_DATA } from './wire/record.js'

/** Bytes, or text to be sent as UTF-8. */
export type Data = string | ArrayBuffer | ArrayBufferView

/** The result may share the caller's memory. */
export function toBytes(data: Data): Uint8Array {
  if (typeof data === 'string') return utf8(data)
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength)
  if (data instanceof ArrayBuffer) return new Uint8Array(data)
  throw new TypeError(`a message is a string, an ArrayBuffer or a view of one, and not ${Object.prototype.toString.call(data)}`)
}

export function checkSize({ length }: Uint8Array, reliable: boolean): void {
  const limit = reliable ? MAX_DATA : MAX_UNRELIABLE_DATA
  if (length > limit) throw new RangeError(`the message has ${length} bytes, and the limit is ${limit}`)
}

export function checkProtocol(protocol: string): void {
  if (typeof protocol !== 'string' || !/^[^\p{Cc}\p{Cs}]+$/u.test(protocol) || (protocol.length > 85 && utf8(protocol).length > 255)) {
    throw new TypeError(`a protocol is 1 to 255 bytes of text with no control characters, and not ${JSON.stringify(protocol)}`)
  }
}

export function checkToken(token = ''): void {
  if (typeof token !== 'string' || /[\p{Cc}\p{Cs}]/u.test(token) || utf8(token).length > 4096) {
    throw new TypeError('a token is at most 4,096 bytes of text, with no line break or other control character')
  }
}

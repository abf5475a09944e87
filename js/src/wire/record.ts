// Records: what pack carries for a channel.

import { malformed } from '../errors.js'
import { empty, join, Reader, u32, uv, type Bytes, type Part } from './bytes.js'

export const MAX_DATA = 16 << 20
export const MAX_UNRELIABLE_DATA = 64 << 10

export const enum RecordKind {
  Message,
  Request,
  Reply,
  Error,
  End,
  Bundle,
  CodedError,
  Timed,
}

/** A record, with any limits folded in. A bundle is read as its messages, and a coded error as an error. */
export interface ChannelRecord {
  kind: RecordKind
  /** Of a request, or of the request that it answers. */
  number?: number
  data: Uint8Array
  code?: number
  /** In microseconds from its arrival. */
  lifetime?: number
  timeout?: number
}

const YEAR = 365 * 24 * 3600e6

export function encodeRecord({ kind, number, data, code, lifetime = 0, timeout = 0 }: ChannelRecord): Bytes {
  const parts: Part[] = lifetime || timeout ? [[RecordKind.Timed], uv(lifetime), uv(timeout)] : []
  parts.push([code ? RecordKind.CodedError : kind])
  if (number !== undefined) parts.push(uv(number))
  if (code) parts.push(u32(code))
  return join([...parts, data])
}

/** Returns nothing for a record of an unknown kind. */
export function decodeRecords(bytes: Uint8Array): ChannelRecord[] {
  const reader = new Reader(bytes)
  const kind = reader.u8()
  switch (kind) {
    case RecordKind.Message:
      return [{ kind, data: reader.take() }]
    case RecordKind.Request:
    case RecordKind.Reply:
    case RecordKind.Error:
      return [{ kind, number: reader.uv(), data: reader.take() }]
    case RecordKind.CodedError:
      return [{ kind: RecordKind.Error, number: reader.uv(), code: reader.u32(), data: reader.take() }]
    case RecordKind.End:
      return [{ kind, data: empty }]
    case RecordKind.Bundle:
      return decodeBundle(reader)
    case RecordKind.Timed:
      return decodeTimed(reader)
  }
  return []
}

function decodeBundle(reader: Reader): ChannelRecord[] {
  const messages = []
  do messages.push({ kind: RecordKind.Message, data: reader.take(reader.u8()) })
  while (reader.left > 0)
  return messages
}

function decodeTimed(reader: Reader): ChannelRecord[] {
  const [lifetime, timeout] = [reader.uv(), reader.uv()].map((limit) => (limit > YEAR ? 0 : limit))
  const inner = reader.take()
  if (inner[0] !== RecordKind.Message && inner[0] !== RecordKind.Request) throw malformed('a timed record is no message or request')
  return decodeRecords(inner).map((record) => ({ ...record, lifetime, timeout }))
}

// Protobuf messages from a table of their fields. Generated code and its runtime would be as large as the client.

import { BinaryReader, BinaryWriter, WireType } from '@bufbuild/protobuf/wire'
import { malformed, messageOf } from '../errors.js'

export interface Type<T> {
  wireType: WireType
  read(reader: BinaryReader, previous?: T): T
  write(writer: () => BinaryWriter, value: T): void
}

export interface Message<T> extends Type<T> {
  encode(value: T): Uint8Array
  decode(bytes: Uint8Array): T
}

type Fields = Record<string, [number, Type<unknown>]>
type ValueOf<F extends Fields> = { [Name in keyof F]?: ReturnType<F[Name][1]['read']> }

/** The value of a message's type. */
export type Of<M> = M extends Message<infer T> ? T : never

const { Varint, Bit64, LengthDelimited } = WireType

export const bool: Type<boolean> = { wireType: Varint, read: (r) => r.bool(), write: (w, value) => w().bool(value) }
export const uint: Type<number> = { wireType: Varint, read: (r) => Number(r.uint64()), write: (w, value) => w().uint64(value) }
export const sint: Type<number> = { wireType: Varint, read: (r) => r.sint32(), write: (w, value) => w().sint32(value) }
export const fixed64: Type<bigint> = { wireType: Bit64, read: (r) => BigInt(r.fixed64()), write: (w, value) => w().fixed64(value) }
export const string: Type<string> = { wireType: LengthDelimited, read: (r) => r.string(), write: (w, value) => w().string(value) }
export const bytes: Type<Uint8Array> = { wireType: LengthDelimited, read: (r) => r.bytes(), write: (w, value) => w().bytes(value) }

export const repeated = <T>(type: Type<T>): Type<T[]> => ({
  wireType: type.wireType,
  read(reader, values = []) {
    values.push(type.read(reader))
    return values
  },
  write(writer, values) {
    for (const value of values) type.write(writer, value)
  },
})

/** Fields that are not in the table are skipped. */
export function message<F extends Fields>(fields: F, ...required: (keyof F & string)[]): Message<ValueOf<F>> {
  const table = Object.entries(fields)

  function encode(value: ValueOf<F>): Uint8Array {
    const writer = new BinaryWriter()
    for (const [name, [number, type]] of table) {
      const field: unknown = value[name]
      if (field !== undefined) type.write(() => writer.tag(number, type.wireType), field)
    }
    return writer.finish()
  }

  function parse(encoded: Uint8Array): ValueOf<F> {
    const reader = new BinaryReader(encoded)
    const value: Record<string, unknown> = {}
    while (reader.pos < reader.len) {
      const [number, wireType] = reader.tag()
      const field = table.find(([, [known, type]]) => known === number && type.wireType === wireType)
      if (field) value[field[0]] = field[1][1].read(reader, value[field[0]])
      else reader.skip(wireType, number)
    }
    const missing = required.find((name) => !(name in value))
    if (missing) throw new Error(`the field ${missing} is missing`)
    return value as ValueOf<F>
  }

  return {
    wireType: LengthDelimited,
    read: (reader) => parse(reader.bytes()),
    write: (writer, value) => writer().bytes(encode(value)),
    encode,
    decode(encoded) {
      try {
        return parse(encoded)
      } catch (error) {
        throw malformed(messageOf(error))
      }
    },
  }
}

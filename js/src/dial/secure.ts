// Noise over a byte stream: libp2p's handshake, and then records.

import { checkIdentity, proveIdentity } from '../address/identity.js'
import { Deframer, join, u16, type Part } from '../wire/bytes.js'
import { newAgreementKey } from '../wire/crypto.js'
import type { NoiseExtensions } from '../wire/messages.js'
import { Handshake, TAG_SIZE, type Cipher } from '../wire/noise.js'
import { readUntil, type Pipe } from './pipe.js'

const MAX_PLAINTEXT = 65535 - TAG_SIZE

/** A connection whose listener has proved its id, and has yet to learn ours. */
export interface Proven {
  extensions: NoiseExtensions
  /** Sends the last message of the handshake, and returns the encrypted stream. */
  finish(key: CryptoKeyPair, extensions: NoiseExtensions): Promise<Pipe>
}

/** `preamble` goes before the first message, and `readPreamble` takes its answer. */
export async function secure(pipe: Pipe, peer: string, preamble: Part[] = [], readPreamble?: (input: Deframer) => Promise<void>): Promise<Proven> {
  const handshake = new Handshake(await newAgreementKey(), await newAgreementKey())
  const input = new Deframer()
  const first = await handshake.writeFirst()
  pipe.write(join([...preamble, u16(first.length), first]))
  await readPreamble?.(input)
  const { staticKey, payload } = await handshake.readSecond(await readUntil(pipe, input, () => input.next16()))
  return {
    extensions: await checkIdentity(peer, staticKey, payload),
    async finish(key, extensions) {
      const { message, sending, receiving } = await handshake.writeThird((ours) => proveIdentity(key, ours, extensions))
      pipe.write(join([u16(message.length), message]))
      return encrypted(pipe, input, sending, receiving)
    },
  }
}

function encrypted(pipe: Pipe, input: Deframer, sending: Cipher, receiving: Cipher): Pipe {
  return {
    write(bytes) {
      const records = []
      for (let offset = 0; offset < bytes.length; offset += MAX_PLAINTEXT) {
        const record = sending.seal(bytes.subarray(offset, offset + MAX_PLAINTEXT))
        records.push(u16(record.length), record)
      }
      pipe.write(join(records))
    },
    read: async () => receiving.open(await readUntil(pipe, input, () => input.next16())),
    close: () => pipe.close(),
  }
}

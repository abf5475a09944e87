// The dialer's side of Noise_XX_25519_ChaChaPoly_SHA256, with no prologue.
//
//   -> e
//   <- e, ee, s, es
//   -> s, se

import { chacha20poly1305 } from '@noble/ciphers/chacha.js'
import { malformed } from '../errors.js'
import { empty, join, Reader, utf8, type Bytes } from './bytes.js'
import { agree, hkdf, publicBytes, sha256 } from './crypto.js'

export const TAG_SIZE = 16
const KEY_SIZE = 32

/** One direction's key and counter. */
export class Cipher {
  readonly #key: Uint8Array
  readonly #nonce = new DataView(new ArrayBuffer(12))
  #counter = 0n

  constructor(key: Uint8Array) {
    this.#key = key
  }

  seal(plaintext: Uint8Array, associated?: Uint8Array): Uint8Array {
    return this.#next(associated).encrypt(plaintext)
  }

  open(ciphertext: Uint8Array, associated?: Uint8Array): Uint8Array {
    try {
      return this.#next(associated).decrypt(ciphertext)
    } catch {
      throw malformed('a record failed authentication')
    }
  }

  #next(associated?: Uint8Array) {
    this.#nonce.setBigUint64(4, this.#counter++, true)
    return chacha20poly1305(this.#key, new Uint8Array(this.#nonce.buffer), associated)
  }
}

/** Its methods are called once each, in their order. */
export class Handshake {
  readonly #ephemeral: CryptoKeyPair
  readonly #static: CryptoKeyPair
  #chainingKey = utf8('Noise_XX_25519_ChaChaPoly_SHA256') // exactly as long as a hash
  #hash = this.#chainingKey
  #cipher = new Cipher(empty) // replaced before its first use
  #remoteEphemeral: Uint8Array = empty

  constructor(ephemeral: CryptoKeyPair, staticKey: CryptoKeyPair) {
    this.#ephemeral = ephemeral
    this.#static = staticKey
  }

  async writeFirst(): Promise<Uint8Array> {
    const key = await publicBytes(this.#ephemeral)
    await this.#mixHash(empty) // the prologue
    await this.#mixHash(key)
    await this.#mixHash(empty) // the payload
    return key
  }

  async readSecond(message: Uint8Array): Promise<{ staticKey: Uint8Array; payload: Uint8Array }> {
    const reader = new Reader(message)
    this.#remoteEphemeral = reader.take(KEY_SIZE)
    await this.#mixHash(this.#remoteEphemeral)
    await this.#mixKey(this.#ephemeral, this.#remoteEphemeral)
    const staticKey = await this.#open(reader.take(KEY_SIZE + TAG_SIZE))
    await this.#mixKey(this.#ephemeral, staticKey)
    return { staticKey, payload: await this.#open(reader.take()) }
  }

  async writeThird(payloadFor: (staticKey: Uint8Array) => Promise<Uint8Array>): Promise<{ message: Bytes; sending: Cipher; receiving: Cipher }> {
    const staticKey = await publicBytes(this.#static)
    const sealedKey = await this.#seal(staticKey)
    await this.#mixKey(this.#static, this.#remoteEphemeral)
    const message = join([sealedKey, await this.#seal(await payloadFor(staticKey))])
    const [first, second] = await this.#derive(empty)
    return { message, sending: new Cipher(first), receiving: new Cipher(second) }
  }

  async #derive(secret: Uint8Array): Promise<[Bytes, Bytes]> {
    const keys = await hkdf(secret, this.#chainingKey, 2 * KEY_SIZE)
    return [keys.slice(0, KEY_SIZE), keys.slice(KEY_SIZE)]
  }

  async #mixHash(data: Uint8Array): Promise<void> {
    this.#hash = await sha256(join([this.#hash, data]))
  }

  async #mixKey(ours: CryptoKeyPair, theirs: Uint8Array): Promise<void> {
    const [chainingKey, key] = await this.#derive(await agree(ours, theirs))
    this.#chainingKey = chainingKey
    this.#cipher = new Cipher(key)
  }

  async #seal(plaintext: Uint8Array): Promise<Uint8Array> {
    const ciphertext = this.#cipher.seal(plaintext, this.#hash)
    await this.#mixHash(ciphertext)
    return ciphertext
  }

  async #open(ciphertext: Uint8Array): Promise<Uint8Array> {
    const plaintext = this.#cipher.open(ciphertext, this.#hash)
    await this.#mixHash(ciphertext)
    return plaintext
  }
}

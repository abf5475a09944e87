// What the handshake takes from WebCrypto.

import { malformed, MissiveError } from '../errors.js'
import { empty, type Bytes } from './bytes.js'

function subtle(): SubtleCrypto {
  if ('subtle' in crypto) return crypto.subtle
  throw new MissiveError('unsupported', 'there is no WebCrypto here: the page must come from https or localhost')
}

const bytesOf = async (buffer: Promise<ArrayBuffer>): Promise<Bytes> => new Uint8Array(await buffer)

const importRaw = (key: Uint8Array, algorithm: string, ...usages: KeyUsage[]) => subtle().importKey('raw', key.slice(), algorithm, false, usages)

export const sha256 = (data: Uint8Array) => bytesOf(subtle().digest('SHA-256', data.slice()))

export async function hkdf(secret: Uint8Array, salt: Bytes, length: number): Promise<Bytes> {
  const key = await importRaw(secret, 'HKDF', 'deriveBits')
  return bytesOf(subtle().deriveBits({ name: 'HKDF', hash: 'SHA-256', salt, info: empty }, key, 8 * length))
}

export const newSigningKey = () => subtle().generateKey({ name: 'Ed25519' }, false, ['sign', 'verify'])

export const newAgreementKey = () => subtle().generateKey({ name: 'X25519' }, false, ['deriveBits'])

export const publicBytes = ({ publicKey }: CryptoKeyPair) => bytesOf(subtle().exportKey('raw', publicKey))

export const sign = ({ privateKey }: CryptoKeyPair, text: Bytes) => bytesOf(subtle().sign('Ed25519', privateKey, text))

export const verify = async (publicKey: Uint8Array, signature: Uint8Array, text: Bytes) =>
  subtle().verify('Ed25519', await importRaw(publicKey, 'Ed25519', 'verify'), signature.slice(), text)

export async function agree({ privateKey }: CryptoKeyPair, publicKey: Uint8Array): Promise<Bytes> {
  try {
    return await bytesOf(subtle().deriveBits({ name: 'X25519', public: await importRaw(publicKey, 'X25519') }, privateKey, 256))
  } catch {
    throw malformed('a Noise key is of low order')
  }
}

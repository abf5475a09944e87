// Keys, and the peer ids that name them.

import { base58 } from '@scure/base'
import { malformed, MissiveError } from '../errors.js'
import { empty, join, utf8 } from '../wire/bytes.js'
import { publicBytes, sha256, sign, verify } from '../wire/crypto.js'
import { NoisePayload, type NoiseExtensions } from '../wire/messages.js'

/** What precedes an Ed25519 key in libp2p's PublicKey. */
const ED25519 = [0x08, 0x01, 0x12, 0x20]

export async function identityKeyOf(key: CryptoKeyPair): Promise<Uint8Array> {
  if ((key as Partial<CryptoKeyPair>).privateKey?.algorithm.name !== 'Ed25519') throw new TypeError('the key is not a CryptoKeyPair for Ed25519')
  return join([ED25519, await publicBytes(key)])
}

export const peerIdOf = async (identityKey: Uint8Array): Promise<string> =>
  base58.encode(join(identityKey.length <= 42 ? [[0, identityKey.length], identityKey] : [[0x12, 0x20], await sha256(identityKey)]))

const signedText = (staticKey: Uint8Array) => join([utf8('noise-libp2p-static-key:'), staticKey])

/** Returns the Noise payload that ties a static key to our id. */
export const proveIdentity = async (key: CryptoKeyPair, staticKey: Uint8Array, extensions: NoiseExtensions) =>
  NoisePayload.encode({ identityKey: await identityKeyOf(key), identitySig: await sign(key, signedText(staticKey)), extensions })

/** Checks that a Noise payload ties a static key to the peer that was dialled, and returns its extensions. */
export async function checkIdentity(peer: string, staticKey: Uint8Array, payload: Uint8Array): Promise<NoiseExtensions> {
  const { identityKey = empty, identitySig = empty, extensions = {} } = NoisePayload.decode(payload)
  const reached = await peerIdOf(identityKey)
  if (reached !== peer) throw new MissiveError('wrong-peer', `wrong peer: dialled ${peer}, reached ${reached}`)
  // An address is refused unless its id is of an Ed25519 key.
  const publicKey = identityKey.subarray(ED25519.length)
  if (!(await verify(publicKey, identitySig, signedText(staticKey)))) throw malformed('the signature of its identity is wrong')
  return extensions
}

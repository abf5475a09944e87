// Multiselect 2, on the connection that has won a dial.

import { MissiveError, printable } from '../errors.js'
import type { Muxer } from '../session/muxer.js'
import { Deframer, delimited, utf8 } from '../wire/bytes.js'
import { ConnectionRequest, ConnectionResponse, FEATURES, MULTIPLEXED, Status } from '../wire/messages.js'
import type { Carrier } from './carrier.js'
import { readUntil } from './pipe.js'

const MAX_RESPONSE = 35200

/** Who we are. */
export interface Credentials {
  key: CryptoKeyPair
  /** Random for each client: it tells a reconnection from another page with the same key. */
  instance: bigint
  token?: string
}

export async function negotiate(carrier: Carrier, { key, instance, token }: Credentials): Promise<{ muxer: Muxer; hasFeatures: boolean }> {
  const pipe = await carrier.proven.finish(key, carrier.extensions)
  const request = ConnectionRequest.encode({
    isInitiator: true,
    connType: MULTIPLEXED,
    supportedMuxers: [{ staticId: carrier.muxerId }],
    features: FEATURES,
    instance,
    token: token ? utf8(token) : undefined,
  })
  pipe.write(delimited(request))
  const input = new Deframer()
  const { status, errorMsg = '', features = 0 } = ConnectionResponse.decode(await readUntil(pipe, input, () => input.next(MAX_RESPONSE)))
  if (status !== Status.Ok) {
    const code = status === Status.NotAdmitted ? 'not-admitted' : status === Status.Limit ? 'limit' : 'peer-closed'
    throw new MissiveError(code, `the node refuses the connection: ${printable(errorMsg)}`)
  }
  return { muxer: carrier.openMuxer(pipe, input), hasFeatures: (features & FEATURES) !== 0 }
}

import { parseAddress, type Transport } from './address/address.js'
import { negotiate, type Credentials } from './dial/negotiate.js'
import { race } from './dial/race.js'
import { asError, MissiveError, notRun } from './errors.js'
import type { Target } from './options.js'
import type { Connection } from './session/session.js'

const HANDSHAKE_TIMEOUT = 10_000

export interface Dialled extends Connection {
  peer: string
  fallback?: MissiveError
}

/** Dials once. It rejects with a MissiveError, also when `stop` aborts. */
export async function connect(target: Target, transports: Transport[], credentials: Credentials, stop: AbortSignal): Promise<Dialled> {
  const attempt = new AbortController()
  const { signal } = attempt
  const giveUp = () => attempt.abort()
  const timer = setTimeout(giveUp, HANDSHAKE_TIMEOUT)
  const late = new Promise<never>((_, reject) => {
    signal.addEventListener('abort', () => reject(new MissiveError('timeout', 'the node did not answer in time')))
  })
  late.catch(() => undefined) // a race has an error of its own
  stop.addEventListener('abort', giveUp)
  let hangUp
  try {
    const address = await parseAddress(await Promise.race([typeof target === 'function' ? target(signal) : target, late]))
    const winner = await race(address, transports, signal)
    hangUp = winner.hangUp
    const { transport, fallback } = winner
    return { ...(await Promise.race([negotiate(winner, credentials), late])), peer: address.peer, transport, fallback, hangUp }
  } catch (error) {
    hangUp?.()
    throw notRun(asError(error, 'unreachable'))
  } finally {
    clearTimeout(timer)
    stop.removeEventListener('abort', giveUp)
  }
}

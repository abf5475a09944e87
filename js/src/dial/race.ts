// A dial races a node's addresses. Only handshakes race, and only the winner learns who we are.

import type { Address, Endpoint, Transport } from '../address/address.js'
import { asError, MissiveError, type ErrorCode } from '../errors.js'
import { pause } from '../waiting.js'
import type { Carrier } from './carrier.js'
import { dialWebSocket } from './websocket.js'
import { dialWebTransport } from './webtransport.js'

/** How many ms WebTransport has to itself, unless it fails sooner. That is enough for a lost packet. */
const HEAD_START = 1000
/** How many addresses of each transport are tried. */
const MAX_ENDPOINTS = 8

/** The causes that say more than that nobody answered, the most telling first. */
const telling: ErrorCode[] = ['limit', 'wrong-peer', 'certificate-hash', 'unsupported', 'malformed', 'peer-closed', 'unreachable', 'timeout']

export interface Winner extends Carrier {
  transport: Transport
  /** Why WebTransport has lost, if it was tried. */
  fallback?: MissiveError
  hangUp: () => void
}

/** Fails with the most telling cause once every attempt has, or the signal aborts. */
export function race({ peer, endpoints }: Address, transports: Transport[], signal: AbortSignal): Promise<Winner> {
  const of = (transport: Transport) =>
    endpoints.filter((endpoint) => endpoint.transport === transport && transports.includes(transport)).slice(0, MAX_ENDPOINTS)
  const [preferred, others] = [of('webtransport'), of('websocket')]
  const failures = new Map<Endpoint, MissiveError>()
  const running = new Map<Endpoint, AbortController>()
  const headStart = new AbortController()
  const failureOf = (tried: Endpoint[]) => summarize(peer, tried, failures)

  return new Promise((resolve, reject) => {
    let isOver = false
    const finish = () => {
      isOver = true
      headStart.abort()
      signal.removeEventListener('abort', giveUp)
      for (const attempt of running.values()) attempt.abort()
    }
    const giveUp = () => {
      reject(failureOf([...preferred, ...others]))
      finish()
    }
    const attempt = async (endpoint: Endpoint) => {
      if (isOver) return
      const { transport, url } = endpoint
      const life = new AbortController()
      running.set(endpoint, life)
      try {
        const carrier = await (transport === 'websocket' ? dialWebSocket(url, peer, life.signal) : dialWebTransport(endpoint, peer, life.signal))
        running.delete(endpoint)
        const fallback = transport === 'websocket' && preferred.length > 0 ? failureOf(preferred) : undefined
        resolve({ ...carrier, transport, fallback, hangUp: () => life.abort() })
        finish()
      } catch (error) {
        failures.set(endpoint, asError(error, 'unreachable'))
        life.abort()
      }
    }
    if (signal.aborted) return giveUp()
    signal.addEventListener('abort', giveUp)
    const first = Promise.all(preferred.map(attempt)).then(() => headStart.abort())
    const second = pause(HEAD_START, headStart.signal).then(() => Promise.all(others.map(attempt)))
    void Promise.all([first, second]).then(giveUp)
  })
}

function summarize(peer: string, tried: Endpoint[], failures: Map<Endpoint, MissiveError>): MissiveError {
  const errors = tried.map((endpoint) => failures.get(endpoint) ?? new MissiveError('timeout', 'no answer in time'))
  const code = telling.find((candidate) => errors.some((error) => error.code === candidate)) ?? 'bad-address'
  const lines = errors.map(({ message }, i) => `\n  ${tried[i]?.url.replace(/\/\.well-known.*/, '') ?? ''}: ${message}`)
  const message = `dialling ${peer} failed:${lines.join('') || ' the address has none of the transports that are asked for'}`
  return new MissiveError(code, message, { cause: new AggregateError(errors), notRun: true })
}

/** The longest that a timer can wait, in ms. */
export const MAX_DELAY = 2 ** 31 - 1

/** Returns a function that runs `task` in a microtask, once however often it is called until then. */
export function coalesced(task: () => void): () => void {
  let isDue = false
  const run = () => {
    isDue = false
    task()
  }
  return () => {
    if (!isDue) void Promise.resolve().then(run)
    isDue = true
  }
}

/** Resolves after a time, or as soon as the signal aborts. */
export const pause = (ms: number, signal: AbortSignal) =>
  new Promise<void>((resolve) => {
    const wake = () => {
      clearTimeout(timer)
      signal.removeEventListener('abort', wake)
      resolve()
    }
    const timer = setTimeout(wake, signal.aborted ? 0 : ms)
    signal.addEventListener('abort', wake)
  })

/** Runs a call under a signal that also aborts after a time. Node.js may collect an AbortSignal.timeout that only AbortSignal.any refers to. */
export async function withTimeout<T>(ms: number, signal: AbortSignal | undefined, call: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const limit = new AbortController()
  const abort = () => limit.abort(signal?.reason)
  signal?.throwIfAborted()
  signal?.addEventListener('abort', abort)
  const timer = setTimeout(() => limit.abort(timedOut()), ms)
  try {
    return await call(limit.signal)
  } finally {
    clearTimeout(timer)
    signal?.removeEventListener('abort', abort)
  }
}

export const timedOut = () => new DOMException('the request has timed out', 'TimeoutError')

/** The calls that wait for something to change. */
export class Waiting {
  readonly #lines = new Map<string | object, Set<() => boolean>>()

  /** Has the waiting calls try again. */
  readonly notify = coalesced(() => {
    for (const [name, line] of this.#lines) {
      for (const settles of line) {
        if (!settles()) break
        line.delete(settles)
      }
      if (line.size === 0) this.#lines.delete(name)
    }
  })

  /** The names of the lines in which calls wait. */
  get lines(): string[] {
    return [...this.#lines.keys()].filter((name) => typeof name === 'string')
  }

  /**
   * Tries `attempt` now and after each change, until it throws or gives something other than false.
   * In a named line it is tried only after those that came before, so calls keep their order.
   */
  until<T>(attempt: () => T | false, signal?: AbortSignal, name: string | object = attempt): Promise<Awaited<T>> {
    return new Promise((resolve, reject: (reason: Error) => void) => {
      signal?.throwIfAborted()
      const abort = () => {
        this.#lines.get(name)?.delete(settles)
        reject(signal?.reason as Error)
        this.notify()
      }
      const settles = () => {
        try {
          const result = attempt()
          if (result === false) return false
          resolve(result as Awaited<T>)
        } catch (error) {
          reject(error as Error)
        }
        signal?.removeEventListener('abort', abort)
        return true
      }
      const line = this.#lines.get(name)
      if (!line && settles()) return
      this.#lines.set(name, (line ?? new Set<() => boolean>()).add(settles))
      signal?.addEventListener('abort', abort)
    })
  }
}

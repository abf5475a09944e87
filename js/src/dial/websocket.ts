import { openSocket } from '#websocket'
import { malformed, MissiveError } from '../errors.js'
import { Queue } from '../queue.js'
import { Multigram } from '../session/multigram.js'
import { delimited, text, utf8, type Deframer } from '../wire/bytes.js'
import { StaticId } from '../wire/messages.js'
import type { Carrier } from './carrier.js'
import { readUntil, type Pipe } from './pipe.js'
import { secure } from './secure.js'

const MULTISELECT = '/multiselect/2.0.0'
const PROPOSAL = ['/multistream/1.0.0\n', '/noise\n']

export async function dialWebSocket(url: string, peer: string, signal: AbortSignal): Promise<Carrier> {
  const pipe = await open(url, signal)
  const lines = PROPOSAL.map((line) => delimited(utf8(line)))
  const proven = await secure(pipe, peer, lines, (input) => readEcho(pipe, input))
  if (!proven.extensions.streamMuxers?.includes(MULTISELECT)) throw new MissiveError('unsupported', 'the peer is not a Missive node')
  return {
    proven,
    extensions: { streamMuxers: [MULTISELECT] },
    muxerId: StaticId.Multigram,
    openMuxer: (secured, input) => new Multigram(secured, input),
  }
}

async function readEcho(pipe: Pipe, input: Deframer): Promise<void> {
  for (const line of PROPOSAL) {
    const answer = await readUntil(pipe, input, () => {
      if (text(input.peek()).startsWith('\x0e/missive/full')) throw new MissiveError('limit', 'the node has as many connections as it may')
      return input.next(1024)
    })
    if (text(answer) !== line) throw new MissiveError('unsupported', `the peer does not speak ${line.trim()}`)
  }
}

function open(url: string, signal: AbortSignal): Promise<Pipe> {
  const socket = openSocket(url)
  const inbox = new Queue<unknown>() // read as fast as it fills
  let isClosed = false
  let wake: (() => void) | undefined
  const close = () => {
    socket.close()
    isClosed = true
    wake?.()
  }
  const pipe: Pipe = {
    write(bytes) {
      if (!isClosed) socket.send(bytes)
    },
    async read() {
      while (inbox.size === 0 && !isClosed) await new Promise<void>((resolve) => (wake = resolve))
      if (inbox.size === 0) return undefined
      const message = inbox.shift()
      if (!(message instanceof ArrayBuffer)) throw malformed('a WebSocket message is text')
      return new Uint8Array(message)
    },
    close,
  }
  signal.addEventListener('abort', close)
  socket.binaryType = 'arraybuffer'
  socket.onmessage = ({ data }) => {
    inbox.push(data)
    wake?.()
  }
  socket.onclose = close
  return new Promise((resolve, reject) => {
    socket.onopen = () => resolve(pipe)
    socket.onerror = (event) => {
      // A browser keeps the cause from the page. Node.js has it.
      const { message = 'nobody listens there, or the origin of this page is refused' } = event as Partial<ErrorEvent>
      reject(new MissiveError('unreachable', message))
    }
  })
}

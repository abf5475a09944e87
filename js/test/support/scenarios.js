// What a client does with interop/browser/peer. Node.js and the browser both run these, so they use only the web's API.

const text = (bytes) => new TextDecoder().decode(bytes)
const numbers = (count) => Array.from({ length: count }, (_, i) => i)
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms))
const patterned = (size) => Uint8Array.from({ length: size }, (_, i) => i % 251)
const order = (client, fields) => client.request('/order', JSON.stringify(fields))
const logOf = async (client) => text(await client.request('/log')).split('\n').filter(Boolean)
const readAll = async (readable) => new Uint8Array(await new Response(readable).arrayBuffer())

function want(got, wanted) {
  if (JSON.stringify(got) !== JSON.stringify(wanted)) throw new Error(`got ${JSON.stringify(got)?.slice(0, 500)}, want ${JSON.stringify(wanted).slice(0, 500)}`)
}

const wantBytes = (got, wanted) => want([got.length, got.findIndex((byte, i) => byte !== wanted[i])], [wanted.length, -1])

async function wantFailure(promise, { message = /./, ...fields }) {
  const error = await promise.then(() => new Error('no failure'), (error) => error)
  want([...Object.keys(fields).map((name) => error[name]), message.test(error.message) || error.message], [...Object.values(fields), true])
}

async function until(isTrue) {
  for (const end = Date.now() + 10_000; !(await isTrue()); await pause(10)) {
    if (Date.now() > end) throw new Error(`never came true: ${isTrue}`)
  }
}

async function write(writable, data) {
  const writer = writable.getWriter()
  await writer.write(data)
  await writer.close()
}

/** Returns the list of the numbers of a protocol's messages. */
function collect(client, protocol, handlerTime = 0) {
  const got = []
  client.handle(protocol, (data) => {
    got.push(parseInt(text(data.subarray(0, 16))))
    if (handlerTime) return pause(handlerTime)
  })
  return got
}

export const scenarios = {
  async 'the node knows the client by its id'(client) {
    want(text(await client.request('/whoami')), client.id)
    want((await client.ping()) > 0, true)
  },

  async 'requests of any size are answered'(client) {
    for (const size of [0, 1, 1100, 16384, 65536, 1 << 20, 16 << 20]) wantBytes(await client.request('/echo', patterned(size)), patterned(size))
    await wantFailure(client.request('/echo', new Uint8Array((16 << 20) + 1)), { name: 'RangeError' })
  },

  async 'more requests at once than the node runs get their own replies'(client) {
    want(await Promise.all(numbers(5000).map(async (i) => Number(text(await client.request('/echo', `${i}`))))), numbers(5000))
  },

  async 'messages arrive in order, awaited or not'(client) {
    for (const i of numbers(3000)) void client.send('/log', `${i}`.padEnd(1000))
    await client.flush()
    want((await logOf(client)).map(Number), numbers(3000))
  },

  async 'unordered messages all arrive'(client) {
    for (const i of numbers(500)) await client.send('/log', `${i}`, { unordered: true })
    await client.flush()
    await until(async () => (await logOf(client)).length === 500)
    want((await logOf(client)).map(Number).sort((a, b) => a - b), numbers(500))
  },

  async 'unreliable requests are answered, also in fragments'(client) {
    for (const unordered of [false, true]) {
      for (const size of [0, 1000, 1100, 9000]) wantBytes(await client.request('/echo', patterned(size), { unreliable: true, unordered, timeout: 5000 }), patterned(size))
    }
    await wantFailure(client.send('/log', new Uint8Array(65537), { unreliable: true }), { name: 'RangeError' })
  },

  async 'unreliable messages go on past the first credit'(client) {
    for (const i of numbers(300)) await client.request('/echo', `${i}`.padEnd(1000), { unreliable: true, timeout: 5000 })
  },

  async 'a slow node gets the last of the latest, and skips others'(client) {
    for (const i of numbers(50)) {
      await client.send('/slow', `${i}`, { latest: true })
      await pause(2)
    }
    await until(async () => (await logOf(client)).at(-1) === '49')
    want((await logOf(client)).length < 25, true)
  },

  async 'a slow handler gets the last of the latest, and skips others'(client) {
    const got = collect(client, '/state', 100)
    await order(client, { do: 'tick', protocol: '/state', options: ['latest'], count: 30 })
    await until(() => got.length + client.drops.superseded >= 29)
    want([got.length < 15, got], [true, got.toSorted()])
  },

  async 'the errors of handlers and of unknown protocols have names'(client) {
    await wantFailure(client.request('/fail'), { name: 'RemoteError', status: 404, message: /no such user/ })
    await wantFailure(client.request('/nobody'), { code: 'unsupported', notRun: true })
    await wantFailure(client.request('/copy'), { code: 'unsupported' })
    await wantFailure(client.request('/nobody', '', { unreliable: true }), { code: 'unsupported' })
    await wantFailure(client.request(''), { name: 'TypeError' })
  },

  async 'refused messages are reported once by flush, and once by send'(client) {
    await client.send('/nobody', 'lost')
    await wantFailure(client.flush(), { name: 'DeliveryError', protocol: '/nobody', message: /does not serve/ })
    await client.flush()
    await wantFailure(client.send('/nobody', 'lost'), { name: 'DeliveryError' })
  },

  async 'an abort or a timeout stops the handler'(client) {
    const controller = new AbortController()
    const request = client.request('/hang', '', { signal: controller.signal })
    await until(async () => (await logOf(client)).length === 1)
    controller.abort()
    await wantFailure(request, { name: 'AbortError' })
    await until(async () => (await logOf(client)).length === 2)
    await wantFailure(client.request('/hang', '', { timeout: 500 }), { name: 'TimeoutError' })
    await until(async () => (await logOf(client)).length === 4)
    want(await logOf(client), ['deadline: false', 'stopped', 'deadline: true', 'stopped'])
  },

  async 'a stream carries more than its windows, both ways'(client) {
    const { readable, writable } = await client.openStream('/copy')
    const [echo] = await Promise.all([readAll(readable), write(writable, patterned(5 << 20))])
    wantBytes(echo, patterned(5 << 20))
  },

  async 'streams that have ended make room for others'(client) {
    const once = async (i) => {
      const { readable, writable } = await client.openStream('/copy')
      await write(writable, `${i}`)
      return Number(text(await readAll(readable)))
    }
    want(await Promise.all(numbers(1300).map(once)), numbers(1300))
  },

  async 'a stream that fails says why'(client) {
    await wantFailure((await client.openStream('/nobody')).readable.getReader().read(), { code: 'unsupported' })
    await wantFailure((await client.openStream('/break')).readable.getReader().read(), { name: 'RemoteError', message: /broken/ })
  },

  async 'the node sends to a handler, in order'(client) {
    const [small, large] = [collect(client, '/small'), collect(client, '/large', 5)]
    await order(client, { do: 'send', protocol: '/small', count: 20000, size: 8 })
    await order(client, { do: 'send', protocol: '/large', count: 30, size: 300_000 })
    await until(() => small.length + large.length >= 20030)
    want([small, large], [numbers(20000), numbers(30)])
  },

  async 'the node makes requests with any options'(client) {
    client.handle('/mirror', (data) => data)
    await order(client, { do: 'request', protocol: '/mirror', size: 3 << 20 })
    for (const options of [[], ['unordered'], ['unreliable'], ['unreliable', 'unordered'], ['unreliable', 'redundant']]) {
      await order(client, { do: 'request', protocol: '/mirror', options, count: 20, size: 3000, timeout: 10_000 })
    }
  },

  async 'the node hears why a request has failed'(client) {
    let signal
    client.handle('/throw', () => Promise.reject(new Error('out of cheese')))
    client.handle('/wait', (_, info) => new Promise((resolve) => ((signal = info.signal).onabort = () => setTimeout(resolve, 200))))
    await wantFailure(order(client, { do: 'request', protocol: '/throw' }), { message: /out of cheese/ })
    await wantFailure(order(client, { do: 'request', protocol: '/nobody' }), { message: /does not serve/ })
    await wantFailure(order(client, { do: 'request', protocol: '/wait', timeout: 300 }), { message: /deadline/ })
    await until(() => signal.aborted)
  },

  async 'the node opens streams'(client) {
    client.handleStream('/mirror', ({ readable, writable }) => readable.pipeTo(writable))
    await order(client, { do: 'stream', protocol: '/mirror', size: 3 << 20 })
    await order(client, { do: 'stream', protocol: '/mirror', size: 10, count: 100 })
  },

  async 'what a stream handler has written arrives, awaited or not'(client) {
    client.handleStream('/hasty', async ({ readable, writable }) => {
      const [data, writer] = [await readAll(readable), writable.getWriter()]
      for (const half of [data.subarray(0, 1 << 19), data.subarray(1 << 19)]) void writer.write(half)
    })
    await order(client, { do: 'stream', protocol: '/hasty', size: 1 << 20 })
  },

  async 'either half of a stream fails with the other'(client) {
    const { readable, writable } = await client.openStream('/copy')
    await wantFailure(write(writable, new Blob(['no bytes'])), { name: 'TypeError' })
    await wantFailure(readable.getReader().read(), { code: 'reset' })
    await wantFailure(new ReadableStream().pipeTo((await client.openStream('/break')).writable), { code: 'remote' })
  },

  async 'flush reports every protocol that is in doubt'(client) {
    await Promise.all([client.send('/a', ''), client.send('/b', '')])
    const error = await client.flush().catch((error) => error)
    want([error, ...error.others].map(({ protocol }) => protocol).sort(), ['/a', '/b'])
    await client.flush()
  },

  async 'a kick ends the client, with its reason'(client) {
    await wantFailure(order(client, { do: 'kick' }), { code: 'kicked' })
    await wantFailure(client.closed, { code: 'kicked', message: /as ordered/ })
    await wantFailure(client.send('/log', ''), { code: 'kicked', notRun: true })
  },

  async 'close lets what is under way finish, and takes no more'(client) {
    const reply = client.request('/echo', patterned(1 << 20))
    void client.send('/log', patterned(1 << 20))
    await client.close()
    wantBytes(await reply, patterned(1 << 20))
    await wantFailure(client.request('/echo'), { code: 'closed', notRun: true })
    await client.closed
  },
}

package stack

import (
	"context"
	"io"
	"net"
	"runtime"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/mem"
)

// GRPC is gRPC over TLS: a client stream for messages, and unary calls for
// requests. It is spared protobuf, and given large fixed windows and workers.
type GRPC struct{}

const grpcWindow = 16 << 20

// bytesCodec passes a *[]byte through as it is. gRPC's interfaces are untyped.
type bytesCodec struct{}

func (bytesCodec) Name() string { return "bytes" }

func (bytesCodec) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(*v.(*[]byte))}, nil
}

func (bytesCodec) Unmarshal(data mem.BufferSlice, v any) error {
	into := v.(*[]byte)
	*into = (*into)[:0]
	for _, part := range data {
		*into = append(*into, part.ReadOnlyData()...)
	}
	return nil
}

func grpcService(sink *Sink) *grpc.ServiceDesc {
	echo := func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		data := new([]byte)
		return data, decode(data)
	}
	count := func(_ any, stream grpc.ServerStream) error {
		var data []byte
		for {
			if err := stream.RecvMsg(&data); err != nil {
				return err
			}
			sink.Count(data)
		}
	}
	return &grpc.ServiceDesc{
		ServiceName: "Bench",
		Methods:     []grpc.MethodDesc{{MethodName: "Echo", Handler: echo}},
		Streams:     []grpc.StreamDesc{{StreamName: "Count", Handler: count, ClientStreams: true}},
	}
}

// Listen implements [Stack].
func (GRPC) Listen(sink *Sink) (Server, error) {
	config, err := sharedTLS()
	if err != nil {
		return Server{}, err
	}
	listener, err := net.Listen("tcp", loopback)
	if err != nil {
		return Server{}, err
	}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(config)), grpc.ForceServerCodecV2(bytesCodec{}),
		grpc.StaticStreamWindowSize(grpcWindow), grpc.StaticConnWindowSize(grpcWindow),
		grpc.NumStreamWorkers(uint32(runtime.GOMAXPROCS(0))))
	server.RegisterService(grpcService(sink), nil)
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	return Server{Addr: listener.Addr().String(), Close: func() error {
		server.Stop()
		return <-served
	}}, nil
}

// NewClient implements [Stack].
func (GRPC) NewClient(addr string) (io.Closer, error) {
	config, err := sharedTLS()
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithNoProxy(),
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithStaticStreamWindowSize(grpcWindow), grpc.WithStaticConnWindowSize(grpcWindow),
		grpc.WithDisableRetry(), grpc.WithDefaultCallOptions(grpc.ForceCodecV2(bytesCodec{})))
	return grpcClient{conn}, err
}

type grpcClient struct{ *grpc.ClientConn }

func (c grpcClient) Messages(ctx context.Context) (Send, error) {
	stream, err := c.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, "/Bench/Count")
	if err != nil {
		return nil, err
	}
	var message []byte
	return func(data []byte) error {
		message = data
		return stream.SendMsg(&message)
	}, nil
}

func (c grpcClient) Stream(ctx context.Context) (Send, error) { return c.Messages(ctx) }

func (c grpcClient) Requests(ctx context.Context) (Request, error) {
	return func(data []byte) (reply []byte, err error) {
		err = c.Invoke(ctx, "/Bench/Echo", &data, &reply)
		return reply, err
	}, nil
}

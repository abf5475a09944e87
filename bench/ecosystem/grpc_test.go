package ecosystem

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	grpcpeer "google.golang.org/grpc/peer"

	"github.com/missive/missive"
)

func serverAndClient(t *testing.T) (server, client *missive.Node) {
	t.Helper()
	server, err1 := missive.Listen("127.0.0.1:0")
	client, err2 := missive.New(missive.Config{})
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		client.Close()
		server.Close()
	})
	return server, client
}

func TestGRPCOverMissive(t *testing.T) {
	server, client := serverAndClient(t)
	var recognised atomic.Int32
	service := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if caller, ok := grpcpeer.FromContext(ctx); ok && caller.Addr.String() == client.ID().String() {
			recognised.Add(1)
		}
		return next(ctx, request)
	}))
	status := health.NewServer()
	healthpb.RegisterHealthServer(service, status)

	go service.Serve(server.Listener("/grpc/1"))
	conn, err := grpc.NewClient("passthrough:///service",
		grpc.WithContextDialer(client.Dialer(server.Addr(), "/grpc/1")),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	stub := healthpb.NewHealthClient(conn)
	var callers sync.WaitGroup
	for range 1000 {
		callers.Go(func() {
			if _, err := stub.Check(ctx, new(healthpb.HealthCheckRequest)); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if recognised.Load() != 1000 {
		t.Errorf("%d of 1000 calls knew their caller", recognised.Load())
	}

	// A stream of gRPC's outlives the listener, which a graceful stop closes first.
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	watch, err := stub.Watch(watching, new(healthpb.HealthCheckRequest))
	if err == nil {
		_, err = watch.Recv()
	}
	if err != nil {
		t.Fatal(err)
	}
	callers.Go(service.GracefulStop)
	conn.WaitForStateChange(ctx, connectivity.Ready)
	status.Shutdown()
	if update, err := watch.Recv(); err != nil || update.GetStatus() != healthpb.HealthCheckResponse_NOT_SERVING {
		t.Errorf("the watch got %v (%v)", update, err)
	}
	stopWatching()
	callers.Wait()
	if err := server.Shutdown(ctx); err != nil {
		t.Error(err)
	}
}

func TestGRPCDialsThePeerThatItsTargetNames(t *testing.T) {
	server, client := serverAndClient(t)
	service := grpc.NewServer()
	defer service.Stop()
	healthpb.RegisterHealthServer(service, health.NewServer())
	go service.Serve(server.Listener("/grpc/1"))
	conn, err := grpc.NewClient("passthrough:///"+server.Addr().String(),
		grpc.WithContextDialer(client.Dialer(missive.Addr{}, "/grpc/1")), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := healthpb.NewHealthClient(conn).Check(t.Context(), new(healthpb.HealthCheckRequest)); err != nil {
		t.Error(err)
	}
}

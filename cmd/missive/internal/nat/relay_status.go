package nat

// The relay's health check and metrics.

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/missive/missive"
	"github.com/missive/missive/metrics"
)

// Limits of the status server, which must not starve the relay.
const (
	statusTimeout   = 10 * time.Second
	maxStatusConns  = 64
	maxStatusHeader = 16 << 10
	maxScrapes      = 4
)

// serveStatus serves until ctx ends. The certificate is nil if the relay has none.
func serveStatus(ctx context.Context, listener net.Listener, node *missive.Node, certificate *certificateKeeper) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		metrics.NewCollector(node, metrics.Config{}),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	if certificate != nil {
		registry.MustRegister(expiryGauge(certificate))
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if certificate != nil {
			if err := certificate.check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Handler: mux, ReadTimeout: statusTimeout, WriteTimeout: statusTimeout, MaxHeaderBytes: maxStatusHeader}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })() // Serve reports what matters
	err := server.Serve(netutil.LimitListener(listener, maxStatusConns))
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("--status: %w", err)
}

func expiryGauge(certificate *certificateKeeper) prometheus.Collector {
	options := prometheus.GaugeOpts{Name: "missive_certificate_expiry_timestamp_seconds", Help: "When the certificate in use expires; zero if there is none."}
	return prometheus.NewGaugeFunc(options, func() float64 {
		if current := certificate.current.Load(); current != nil {
			return float64(current.Leaf.NotAfter.Unix())
		}
		return 0
	})
}

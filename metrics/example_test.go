package metrics_test

import (
	"context"
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/missive/missive"
	"github.com/missive/missive/metrics"
)

func Example() {
	node, err := missive.Listen("127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	defer node.Close()
	other, err := missive.Listen("127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	defer other.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(node, metrics.Config{}))
	// To serve it: http.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	if err := node.Connect(context.Background(), other.Addr()); err != nil {
		log.Panic(err)
	}
	families, err := registry.Gather()
	if err != nil {
		log.Panic(err)
	}
	for _, family := range families {
		if family.GetName() == "missive_connections" {
			for _, m := range family.GetMetric() {
				fmt.Println(m.GetLabel()[0].GetValue(), m.GetGauge().GetValue())
			}
		}
	}
	// Output:
	// inbound 0
	// outbound 1
}

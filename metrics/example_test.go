package metrics_test

import (
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/missive/missive"
	"github.com/missive/missive/metrics"
)

func Example() {
	node, err := missive.Listen("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()

	registry := prometheus.NewRegistry()
	fmt.Println(registry.Register(metrics.NewCollector(node, metrics.Config{})))
	// Then: http.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	// Output: <nil>
}

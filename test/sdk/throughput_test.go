package sdk_test

import (
	"os"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// TestPythonThroughput logs how the library compares with bare pyzmq. Run it with -v.
func TestPythonThroughput(t *testing.T) {
	if os.Getenv("ROQ_TEST_LONG") != "1" {
		t.Skip("it is a measurement: set ROQ_TEST_LONG=1")
	}
	cluster := testkit.Start(t, testkit.Options{})
	for name, storage := range map[string]*client.Storage{"transient": nil, "durable": {Replicas: 1}} {
		must(t, cluster.Client().CreateQueue(t.Context(), client.QueueConfig{Name: name, Storage: storage}))
		t.Logf("%s: %s", name, run(t, python(t, "testdata/throughput.py", cluster.Node(0).GatewayAddr(), name, "30000")))
	}
}

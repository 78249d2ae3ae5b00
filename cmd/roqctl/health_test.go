package main

import (
	"strings"
	"testing"

	"github.com/roq-go/roq/client"
)

func TestAWaitIsExplainedAlsoWithoutAMajorityOfGCMs(t *testing.T) {
	t.Parallel()
	for health, want := range map[client.Health]string{
		client.HealthOK: "", client.HealthDegraded: "", client.HealthUnavailable: "waiting: queue q is unavailable: why",
		client.HealthUnknown: "warning: the health of queue q is unknown: why",
	} {
		if got := describeObstacle("q", client.Queue{Health: health, Reason: "why"}, nil); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	damaged := client.Queue{Exchanges: []client.Exchange{{Replicas: []client.Replica{{State: client.ReplicaRepairing}}}}}
	if got := describeObstacle("q", damaged, nil); !strings.Contains(got, "is damaged") {
		t.Errorf("got %q", got)
	}
	if got := describeObstacle("q", client.Queue{}, client.ErrNoGCM); !strings.Contains(got, "no GCM") {
		t.Errorf("got %q", got)
	}
}

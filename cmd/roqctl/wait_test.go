package main

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/client"
)

func TestAwaitOutlastsAnOutageAndSaysWhatIsLeft(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var notes strings.Builder
		start := time.Now()
		err := (&app{stderr: &notes}).await(t.Context(), time.Minute, "roqctl host list", func(context.Context) (string, error) {
			if time.Since(start) < time.Second {
				return "", client.ErrNoGCM
			}
			return leftOnHost([]client.Host{{Name: "h", State: client.HostDraining, Exchanges: 1}}, "h")
		})
		const left = "h is draining, with 0 Monitors and 1 Exchange left\n"
		if err == nil || !strings.HasPrefix(err.Error(), "not done after 1m0s: "+left) {
			t.Errorf("got error %v", err)
		}
		if want := "waiting: no GCM answers\nwaiting: " + left; notes.String() != want {
			t.Errorf("got notes %q, want %q", &notes, want)
		}
	})
}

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

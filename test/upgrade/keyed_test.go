package upgrade_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestTheReleaseReadsAKeyedQueueInOrderAndCannotBreakThat(t *testing.T) {
	t.Parallel()
	const keys, steps = 8, 3
	r := &rig{t: t, old: needRelease(t), Cluster: testkit.Start(t, testkit.Options{Secure: true})}
	c, ctx := r.Client(), t.Context()
	must(t, c.CreateQueue(ctx, client.QueueConfig{Name: "orders", Keyed: new(client.Keyed)}))
	must(t, c.CreateGroup(ctx, client.GroupConfig{Queue: "orders", Name: "ship", Ordered: true}))
	pub, err := c.Publisher(ctx, "orders")
	must(t, err)
	want := map[string][]string{}
	for step := range steps {
		if step > 0 {
			must(t, c.AddExchange(ctx, "orders", ""))
		}
		for n := range keys {
			key, id := fmt.Sprint("order.", n), fmt.Sprint(step)
			want[key] = append(want[key], id)
			must(t, pub.PublishWith(ctx, client.Outgoing{Key: []byte(key), Payload: []byte(key + " " + id), ID: id}))
		}
		must(t, pub.Flush(ctx))
	}
	must(t, pub.Close())

	got := map[string][]string{}
	for line := range strings.Lines(r.run("sub", "orders", "--from", "start", "--count", fmt.Sprint(keys*steps))) {
		key, step, _ := strings.Cut(strings.TrimSpace(line), " ")
		got[key] = append(got[key], step)
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the release's subscriber got %v, want %v", got, want)
	}
	for cause, args := range map[string][]string{"keyed": {"pub", "orders", "order.1", "late"}, "ordered": {"work", "orders", "ship", "--", "true"}} {
		p := testkit.Spawn(t, r.roqctl(args...))
		if code := p.Wait(); code == 0 || !strings.Contains(p.Stderr(), cause) {
			t.Errorf("the release's %v exited with %d, and said %q", args, code, p.Stderr())
		}
	}
}

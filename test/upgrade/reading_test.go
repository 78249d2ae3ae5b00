package upgrade_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestTheReleaseIsReadRightOrNotAtAll(t *testing.T) {
	t.Parallel()
	old := filepath.Join(needRelease(t), "roqd")
	c := testkit.Start(t, testkit.Options{Processes: true, Program: old, Configure: asRelease}).Client()
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: &client.Storage{}}))
	p, err := c.Publisher(t.Context(), "q")
	must(t, err)
	for _, key := range []string{"a", "b", "c"} {
		must(t, p.Publish(t.Context(), []byte(key), nil))
	}
	must(t, p.Close())

	for _, config := range []client.SubscriberConfig{{Queue: "q", Name: "n"}, {Queue: "q", Patterns: []string{"*"}}} {
		if _, err := c.SubscribeWith(t.Context(), config); err == nil || !strings.Contains(err.Error(), "level") {
			t.Errorf("%+v: got %v, want an error about the level", config, err)
		}
	}
	s, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: "q", From: client.FromLatest(2), UntilEnd: true})
	must(t, err)
	var keys string
	for m, err := range s.Messages(t.Context()) {
		must(t, err)
		keys += string(m.Key)
	}
	if m, err := c.StoredMessage(t.Context(), "q", 1, 1); keys != "bc" || string(m.Key) != "a" {
		t.Errorf("the latest two are %q, and the first is %q: %v", keys, m.Key, err)
	}
}

package client

import (
	"cmp"
	"fmt"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// transientAckTimeout is the default of [GroupConfig.AckTimeout], as the GCM has it for a durable queue.
const transientAckTimeout = 30 * time.Second

// transientGroup returns the group that a worker of a transient queue joins, and the hello that describes
// it. Nothing stores such a group, so each worker brings its settings, and they never change.
func transientGroup(config WorkerConfig) (Group, wire.Hello, error) {
	if config.Ordered || config.HoldOnDead {
		return Group{}, wire.Hello{}, queueError(config.Queue, fmt.Errorf("%w, and an ordered group needs one that was created with --keyed", ErrNotKeyed))
	}
	for _, setting := range []struct {
		name  string
		given bool
	}{
		{"a second attempt", config.MaxAttempts != 0 && config.MaxAttempts != 1},
		{"a back-off", config.MinBackoff != 0 || config.MaxBackoff != 0},
		{"a start at a time", !config.From.IsZero()},
		{"storing results", config.Results != "" || config.AllResults},
		{"keeping dead jobs", config.DeadTo != ""},
		{"a group that exists before its workers", config.NoCreate},
	} {
		if setting.given {
			return Group{}, wire.Hello{}, queueError(config.Queue,
				fmt.Errorf("%w, and %s needs a durable queue: leave that setting out, or create the queue with --durable", ErrTransient, setting.name))
		}
	}
	group := Group{
		Name: config.Name, Prefixes: config.Prefixes, Patterns: config.Patterns,
		MaxAttempts: 1, AckTimeoutMillis: millisOf(cmp.Or(config.AckTimeout, transientAckTimeout)),
	}
	hello := wire.Hello{Service: wire.Work, Group: group.Name, Patterns: group.Patterns, AckTimeout: ackTimeoutOf(group)}
	for _, prefix := range group.Prefixes {
		hello.Prefixes = append(hello.Prefixes, []byte(prefix))
	}
	return group, hello, nil
}

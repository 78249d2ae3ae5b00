// Package interrupt tells a request to stop from its repetition, which ends a program at once.
package interrupt

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Echo is how long further signals count as the first. A program such as timeout signals both its child and the
// child's process group.
const Echo = 500 * time.Millisecond

// Context returns a context that SIGINT or SIGTERM ends. After [Echo], another of those kills the process.
func Context() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, func() { time.AfterFunc(Echo, stop) })
	return ctx
}

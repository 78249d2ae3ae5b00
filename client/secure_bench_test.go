package client_test

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// BenchmarkStream sends from one publisher to one subscriber through a roqd, without TLS and with.
func BenchmarkStream(b *testing.B) {
	for _, size := range []int{128, 1 << 10, 64 << 10} {
		for _, secure := range []bool{false, true} {
			b.Run(fmt.Sprintf("size=%d/tls=%t", size, secure), func(b *testing.B) {
				c := testkit.Start(b, testkit.Options{Secure: secure, Processes: true}).Client()
				must(b, c.CreateQueue(b.Context(), client.QueueConfig{Name: queue}))
				benchmarkStream(b, c, size)
			})
		}
	}
}

func benchmarkStream(b *testing.B, c *client.Client, size int) {
	sub, err := c.Subscribe(b.Context(), queue)
	must(b, err)
	p, err := c.Publisher(b.Context(), queue)
	must(b, err)
	payload := make([]byte, size)
	must(b, p.Publish(b.Context(), nil, payload)) // which waits out the Exchange's warm-up
	must(b, p.Flush(b.Context()))
	b.SetBytes(int64(size))
	b.ResetTimer()
	ctx, before := b.Context(), processorTime(b)

	var reader sync.WaitGroup
	reader.Go(func() {
		left, errDone := b.N+1, errors.New("all have arrived")
		err := sub.Handle(b.Context(), func(_ client.Message, gap *client.Gap) error {
			if gap != nil {
				return gap
			}
			left--
			if left == 0 {
				return errDone
			}
			return nil
		})
		if !errors.Is(err, errDone) {
			b.Errorf("subscriber: %v", err)
		}
	})
	for range b.N {
		if err := p.Publish(ctx, nil, payload); err != nil { // must would cost more than Publish does
			b.Fatal(err)
		}
	}
	reader.Wait()
	b.StopTimer()
	b.ReportMetric(float64(processorTime(b)-before)/float64(b.N), "client-cpu-ns/op")
}

func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

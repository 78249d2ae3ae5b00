package client_test

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// BenchmarkRouting publishes 65,536 keys to an ordinary durable queue, which has 0 homes, and to keyed ones.
func BenchmarkRouting(b *testing.B) {
	for _, homes := range []int{0, 1, 4} {
		b.Run(fmt.Sprint("homes=", homes), func(b *testing.B) {
			ctx, c := b.Context(), testkit.Start(b, testkit.Options{}).Client()
			config := client.QueueConfig{Name: queue, Storage: &client.Storage{}}
			if homes > 0 {
				config.Keyed = &client.Keyed{}
			}
			must(b, c.CreateQueue(ctx, config))
			for range homes - 1 {
				must(b, c.AddExchange(ctx, queue, ""))
			}
			p, err := c.Publisher(ctx, queue)
			must(b, err)
			key, payload := make([]byte, 8), make([]byte, 128)
			_, err = p.PublishAndWait(ctx, client.Outgoing{})
			must(b, err)
			b.ResetTimer()
			before := processorTime(b)
			for n := range b.N {
				binary.BigEndian.PutUint16(key, uint16(n))
				if err := p.Publish(ctx, key, payload); err != nil { // must would cost more than Publish does
					b.Fatal(err)
				}
			}
			must(b, p.Flush(ctx))
			b.StopTimer()
			b.ReportMetric(float64(processorTime(b)-before)/float64(b.N), "cpu-ns/op")
		})
	}
}

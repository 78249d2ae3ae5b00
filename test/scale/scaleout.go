package main

import (
	"flag"
	"os"
	"path/filepath"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

var charts = flag.String("charts", "", "the `directory` into which the scale-out cases draw their charts")

// scaleOut offers a queue what four capped links carry, and has its rules alone grow it from one Exchange to four.
type scaleOut struct {
	name  string
	keyed bool
}

// A run has four phases. The publishers' buffers fill, one Exchange is measured, the rules grow the queue, and that is measured.
const (
	fillSeconds, aloneSeconds = 3, 5
	growSeconds, grownSeconds = 42, 10
)

// reading is one second of a run.
type reading struct {
	megabytes float64 // of payload, that the subscriber got
	exchanges int
}

func (s scaleOut) run(r *rig, megabits int) {
	const queue, hosts, publishers, keys = "q", 4, 32, 4096
	const leastGain, leastUse = 3.5, 0.85
	link := megabits * 1e6 / 8
	for _, n := range r.startOnBridge(testkit.Options{Hosts: hosts, SeparateGCM: true}) {
		r.Must(n.Cap(megabits))
	}
	config, keysInUse := client.QueueConfig{Name: queue}, 1
	if s.keyed {
		config.Keyed, config.Storage, keysInUse = &client.Keyed{}, &client.Storage{Replicas: 1}, keys
		r.needDisk(int64(hosts * link * 60))
	}
	r.createQueue(config)
	f := r.startFlow(queue, publishers, keysInUse, hosts*link)

	readings := f.watch(fillSeconds + aloneSeconds)
	alone, rulesAt := meanRate(readings[fillSeconds:]), len(readings)
	r.Must(r.client.SetRules(r.Context(), queue, client.Rules{
		Name: "links", Max: hosts, Exchange: &bsonproto.ExchangeRule{BytesPerMinute: int64(link) * 60 * 8 / 10},
	}))
	readings = append(readings, f.watch(growSeconds+grownSeconds)...)
	grown, exchanges := meanRate(readings[len(readings)-grownSeconds:]), readings[len(readings)-1].exchanges
	pause := f.finish(0)

	r.report(
		figure{name: "one Exchange", value: alone, unit: "MB/s"},
		figure{name: "at the end", value: grown, unit: "MB/s"},
		figure{name: "gain", value: grown / alone, unit: "×"},
		figure{name: "Exchanges", value: float64(exchanges)},
		figure{name: "longest pause", value: pause.Seconds(), unit: "s"},
		figure{name: "messages checked", value: float64(f.sent.Load())})
	if alone < leastUse*float64(link)/1e6 {
		r.Errorf("one Exchange did not fill its link, so the gain means nothing")
	}
	if exchanges != hosts || grown < leastGain*alone {
		r.Errorf("want %d Exchanges, and a gain of at least %v", hosts, leastGain)
	}
	if *charts != "" {
		chart := growthChart{keyed: s.keyed, readings: readings, offered: float64(hosts*link) / 1e6, alone: alone, grown: grown, rulesAt: rulesAt}
		r.Must(os.WriteFile(filepath.Join(*charts, s.name+".svg"), []byte(chart.String()), 0o600))
	}
}

// watch takes a reading each second.
func (f *flow) watch(seconds int) (readings []reading) {
	began, before := time.Now(), f.received()
	for range seconds {
		f.sleep(time.Second - time.Since(began))
		now, received := time.Now(), f.received()
		q, err := f.client.Queue(f.Context(), f.queue)
		f.Must(err)
		readings = append(readings, reading{float64(received-before) * flowPayload / 1e6 / now.Sub(began).Seconds(), len(q.Exchanges)})
		began, before = now, received
	}
	return readings
}

func meanRate(readings []reading) (mean float64) {
	for _, r := range readings {
		mean += r.megabytes / float64(len(readings))
	}
	return mean
}

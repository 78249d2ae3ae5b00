// Package metric emits values that already exist as Prometheus samples, at scrape time.
package metric

import "github.com/prometheus/client_golang/prometheus"

// Sink takes the samples of one scrape. Labels are given as name, value, name, value.
type Sink chan<- prometheus.Metric

// Collector is a prometheus.Collector that is called at each scrape.
type Collector func(Sink)

// Describe declares nothing, since the series come and go with the queues.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect emits the samples of one scrape.
func (c Collector) Collect(samples chan<- prometheus.Metric) { c(samples) }

// Counter emits a value that only grows.
func (s Sink) Counter(name, help string, value float64, labels ...string) {
	s.emit(prometheus.CounterValue, name, help, value, labels)
}

// Gauge emits a value that goes up and down.
func (s Sink) Gauge(name, help string, value float64, labels ...string) {
	s.emit(prometheus.GaugeValue, name, help, value, labels)
}

func (s Sink) emit(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	named := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		named[labels[i]] = labels[i+1]
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, named), kind, value)
}

module github.com/roq-go/roq

go 1.26.0

require (
	go.mongodb.org/mongo-driver/v2 v2.10.1
	golang.org/x/sync v0.25.0
	golang.org/x/sys v0.50.0
)

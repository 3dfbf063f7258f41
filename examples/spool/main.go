// Command spool is walfeed with one more sink:
//
//	spool run --sink spool:/var/spool/orders
package main

import (
	"github.com/walfeed/walfeed/cmd"
	"github.com/walfeed/walfeed/sinks"

	// Import the built-in sinks that you want, too.
	_ "github.com/walfeed/walfeed/sinks/stdout"
)

func init() { sinks.Register("spool", sinks.Driver{New: newSpool}) }

func main() { cmd.Main() }

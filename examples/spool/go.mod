module example.com/spool

go 1.26.0

require github.com/walfeed/walfeed v0.0.0

// Outside this repository, drop this line and require a release.
replace github.com/walfeed/walfeed => ../..

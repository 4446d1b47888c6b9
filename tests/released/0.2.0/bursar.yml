defaults: {time: 1h}
rates: {cpu: 1, destinations: {abroad: 2}}
holds: {first_seconds: 10}
sizing: {apply: [bwa]}

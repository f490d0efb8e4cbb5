"""What the first study measured, on Hadoop and on other hardware."""

CREDIT = (
    "Published times are from S. Cruz Prado, *Pruebas de rendimiento en un sistema distribuido "
    "mediante el modelo Map-Reduce*, UNAM, 2024. They were **taken on other hardware**: Hadoop on "
    "3 to 5 virtual workers sharing one Xeon E5 server. Each is the best among its cluster shapes."
)

# Seconds by job, algorithm and side.
BEST_SECONDS = {
    "maxpool": {
        "scan": {1000: 326, 2000: 4359, 3000: 4293, 4000: 27776, 5000: 67289},
        "quotient": {
            5000: 119,
            10000: 372,
            14000: 1092,
            18000: 2261,
            20000: 3302,
            24000: 6093,
            28000: 16053,
        },
    },
    "conv2d": {
        "scan": {1000: 310, 2000: 4094, 3000: 8512, 4000: 42121, 5000: 67702},
        "quotient": {5000: 212, 10000: 548, 14000: 1811, 18000: 2375, 20000: 3423, 28000: 5728},
    },
}

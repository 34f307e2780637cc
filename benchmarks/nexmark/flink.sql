-- The queries in Flink SQL. The functions are in apps/flink/NexmarkApp.java.

-- q0
SELECT auction, bidder, price, date_time, extra FROM bid;

-- q1
SELECT auction, bidder, 0.908e0 * price AS price, date_time, extra FROM bid;

-- q2
SELECT auction, price FROM bid WHERE MOD(auction, 123) = 0;

-- q3
SELECT a.id, p.name, p.city, p.state
FROM auction a JOIN person p ON a.seller = p.id
WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA');

-- q4
SELECT category, AVG(CAST(price AS DOUBLE)) AS mean_price
FROM (
  SELECT a.category, MAX(b.price) AS price
  FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
  GROUP BY a.id, a.category)
GROUP BY category;

-- q5
WITH counts AS (
  SELECT auction, COUNT(*) AS bid_count, window_start, window_end
  FROM TABLE(HOP(TABLE bid, DESCRIPTOR(event_time), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
  GROUP BY auction, window_start, window_end),
highest AS (
  SELECT MAX(bid_count) AS bid_count, window_start, window_end
  FROM counts GROUP BY window_start, window_end)
SELECT to_epoch_ms(c.window_start) AS window_ms, c.auction, c.bid_count
FROM counts c JOIN highest h
ON c.window_start = h.window_start AND c.window_end = h.window_end AND c.bid_count = h.bid_count;

-- q6
SELECT seller, AVG(CAST(price AS DOUBLE)) AS mean_price
FROM (
  SELECT seller, id, price, ROW_NUMBER() OVER (PARTITION BY seller ORDER BY id DESC) AS recency
  FROM (
    SELECT a.seller, a.id, MAX(b.price) AS price
    FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
    GROUP BY a.seller, a.id))
WHERE recency <= 10
GROUP BY seller;

-- q7
SELECT auction, bidder, price, date_time, extra, to_epoch_ms(window_start) AS window_ms
FROM (
  SELECT auction, bidder, price, date_time, extra, window_start, ROW_NUMBER() OVER (
    PARTITION BY window_start, window_end ORDER BY price DESC, date_time) AS bid_rank
  FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(event_time), INTERVAL '10' SECOND)))
WHERE bid_rank <= 1;

-- q8
SELECT p.id, p.name, to_epoch_ms(p.window_start) AS window_ms
FROM (
  SELECT id, name, window_start, window_end
  FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(event_time), INTERVAL '10' SECOND))) p
JOIN (
  SELECT seller, window_start, window_end
  FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(event_time), INTERVAL '10' SECOND))
  GROUP BY seller, window_start, window_end) a
ON p.id = a.seller AND p.window_start = a.window_start AND p.window_end = a.window_end;

-- q9
SELECT id, item_name, description, initial_bid, reserve, opened, expires, seller, category,
  auction_extra, auction, bidder, price, channel, url, date_time, extra
FROM (
  SELECT a.id, a.item_name, a.description, a.initial_bid, a.reserve, a.date_time AS opened,
  a.expires, a.seller, a.category, a.extra AS auction_extra,
  b.auction, b.bidder, b.price, b.channel, b.url, b.date_time, b.extra,
  ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time) AS bid_rank
  FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires)
WHERE bid_rank <= 1;

-- q10
SELECT auction, bidder, price, date_time, extra,
  DATE_FORMAT(TO_TIMESTAMP_LTZ(date_time, 3), 'yyyyMMdd') AS dt,
  DATE_FORMAT(TO_TIMESTAMP_LTZ(date_time, 3), 'HHmm') AS hm
FROM bid;

-- q11
SELECT bidder, COUNT(*) AS bid_count,
  to_epoch_ms(window_start) AS first_ms, to_epoch_ms(window_end) - 10000 AS last_ms
FROM TABLE(SESSION(TABLE bid PARTITION BY bidder, DESCRIPTOR(event_time), INTERVAL '10' SECOND))
GROUP BY bidder, window_start, window_end;

-- q12
SELECT bidder, COUNT(*) AS bid_count, to_epoch_ms(window_start) AS window_ms
FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(processing_time), INTERVAL '10' SECOND))
GROUP BY bidder, window_start, window_end;

-- q13
SELECT * FROM (
  SELECT auction, bidder, price, date_time, extra, find_label(MOD(auction, 10000)) AS label FROM bid)
WHERE label IS NOT NULL;

-- q14
SELECT auction, bidder, 0.908e0 * price AS price, date_time, extra,
  CASE
    WHEN MOD(date_time / 3600000, 24) BETWEEN 8 AND 18 THEN 'day'
    WHEN MOD(date_time / 3600000, 24) NOT BETWEEN 7 AND 19 THEN 'night'
    ELSE 'other'
  END AS time_of_day,
  count_character(extra, 'c') AS c_count
FROM bid
WHERE 0.908e0 * price > 1000000 AND 0.908e0 * price < 50000000;

-- q15
SELECT date_time - MOD(date_time, 86400000) AS day_ms,
  COUNT(*) AS total_bids,
  COUNT(*) FILTER (WHERE price < 10000) AS rank1_bids,
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bids,
  COUNT(*) FILTER (WHERE price >= 1000000) AS rank3_bids,
  COUNT(DISTINCT bidder) AS total_bidders,
  COUNT(DISTINCT bidder) FILTER (WHERE price < 10000) AS rank1_bidders,
  COUNT(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bidders,
  COUNT(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS rank3_bidders,
  COUNT(DISTINCT auction) AS total_auctions,
  COUNT(DISTINCT auction) FILTER (WHERE price < 10000) AS rank1_auctions,
  COUNT(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_auctions,
  COUNT(DISTINCT auction) FILTER (WHERE price >= 1000000) AS rank3_auctions
FROM bid
GROUP BY date_time - MOD(date_time, 86400000);

-- q16
SELECT channel, date_time - MOD(date_time, 86400000) AS day_ms,
  MAX(MOD(date_time / 60000, 1440)) AS last_minute,
  COUNT(*) AS total_bids,
  COUNT(*) FILTER (WHERE price < 10000) AS rank1_bids,
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bids,
  COUNT(*) FILTER (WHERE price >= 1000000) AS rank3_bids,
  COUNT(DISTINCT bidder) AS total_bidders,
  COUNT(DISTINCT bidder) FILTER (WHERE price < 10000) AS rank1_bidders,
  COUNT(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bidders,
  COUNT(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS rank3_bidders,
  COUNT(DISTINCT auction) AS total_auctions,
  COUNT(DISTINCT auction) FILTER (WHERE price < 10000) AS rank1_auctions,
  COUNT(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_auctions,
  COUNT(DISTINCT auction) FILTER (WHERE price >= 1000000) AS rank3_auctions
FROM bid
GROUP BY channel, date_time - MOD(date_time, 86400000);

-- q17
SELECT auction, date_time - MOD(date_time, 86400000) AS day_ms,
  COUNT(*) AS total_bids,
  COUNT(*) FILTER (WHERE price < 10000) AS rank1_bids,
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS rank2_bids,
  COUNT(*) FILTER (WHERE price >= 1000000) AS rank3_bids,
  MIN(price) AS min_price, MAX(price) AS max_price,
  AVG(CAST(price AS DOUBLE)) AS mean_price, SUM(price) AS sum_price
FROM bid
GROUP BY auction, date_time - MOD(date_time, 86400000);

-- q18
SELECT bidder, auction, price, channel, url, date_time, extra
FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY event_time DESC) AS recency
  FROM bid)
WHERE recency <= 1;

-- q19
SELECT auction, bid_rank, bidder, price, channel, url, date_time, extra
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC) AS bid_rank FROM bid)
WHERE bid_rank <= 10;

-- q20
SELECT a.id, a.item_name, a.description, a.initial_bid, a.reserve, a.date_time AS opened,
  a.expires, a.seller, a.category, a.extra AS auction_extra,
  b.auction, b.bidder, b.price, b.channel, b.url, b.date_time, b.extra
FROM bid b JOIN auction a ON a.id = b.auction
WHERE a.category = 10;

-- q21
SELECT * FROM (
  SELECT auction, bidder, price, channel,
    CASE LOWER(channel)
      WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
      ELSE REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2)
    END AS channel_id
  FROM bid)
WHERE channel_id IS NOT NULL;

-- q22
SELECT auction, bidder, price, channel, SPLIT_INDEX(url, '/', 3) AS dir1,
  SPLIT_INDEX(url, '/', 4) AS dir2, SPLIT_INDEX(url, '/', 5) AS dir3
FROM bid;

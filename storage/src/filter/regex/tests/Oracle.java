import java.io.*;
import java.nio.charset.*;
import java.util.*;
import java.util.regex.*;

/** Answers questions about java.util.regex, a line each. All text is in hex, and fields are separated by commas. */
public class Oracle {
    public static void main(String[] arguments) throws IOException {
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; ) {
            System.out.println(answer(line.split(",", -1)));
        }
    }

    static String answer(String[] fields) {
        StringBuilder out = new StringBuilder();
        if (fields[0].equals("decode")) {
            for (int i = 2; i < fields.length; i++) {
                new String(bytes(fields[i]), Charset.forName(fields[1])).codePoints().forEach(c -> out.append(c + " "));
                out.append(',');
            }
            return out.toString();
        }
        try {
            Pattern pattern = Pattern.compile(text(fields[2]), Integer.parseInt(fields[1]));
            for (int i = 3; i < fields.length; i++) {
                out.append(pattern.matcher(text(fields[i])).find() ? '1' : '0');
            }
            return out.toString();
        } catch (RuntimeException refusal) {
            return "refused";
        }
    }

    static String text(String hex) {
        return new String(bytes(hex), StandardCharsets.UTF_8);
    }

    static byte[] bytes(String hex) {
        return HexFormat.of().parseHex(hex);
    }
}
